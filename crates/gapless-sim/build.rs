fn main() {
    // The catalogue is embedded, and a new file in it must cause a rebuild too.
    println!("cargo::rerun-if-changed=scenarios");
}
