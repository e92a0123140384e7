#!/bin/bash
# Builds the Postgres, Kafka and Connect images from Debian's packages and Maven Central, for machines
# that reach no image registry. Needs a Docker engine, mmdebstrap and Maven.
#
#   DEBEZIUM_VERSION="3.6.3.Final 3.7.1.Final"   one Connect image for each release
#   PLUGINS="postgres"                           or "postgres mysql": the profiles of pom.xml
set -euo pipefail
cd "$(dirname "$0")"

base=gapless-local/base:bookworm

context=$(mktemp -d)
trap 'rm -rf "$context"' EXIT
cp Dockerfile kafka.sh postgres.sh log4j2.properties "$context"

fetch_jars() {
    mvn --batch-mode --quiet --activate-profiles "$1" dependency:copy-dependencies \
        -DincludeScope=runtime -DoutputDirectory="$context/jars/$2" \
        -Dkafka.version=4.3.0 -Ddebezium.version="${3:-}"
}

build() {
    docker build --quiet --build-arg BASE="$base" --target "$1" --tag "gapless-local/$1:$2" "$context"
}

if ! docker image inspect "$base" &>/dev/null; then
    mmdebstrap --variant=essential --include=postgresql-15,openjdk-17-jre-headless,curl \
        --format=tar bookworm "$context/base.tar"
    docker import "$context/base.tar" "$base"
    rm "$context/base.tar"
fi

fetch_jars kafka kafka
build postgres 15
build kafka 4.3.0

for release in ${DEBEZIUM_VERSION:-3.6.3.Final 3.7.1.Final}; do
    rm -rf "$context/jars/plugins"
    for plugin in ${PLUGINS:-postgres}; do
        fetch_jars "$plugin" "plugins/$plugin" "$release"
    done
    build connect "$release"
    docker tag "gapless-local/connect:$release" "gapless-local/connect:${release%.*.*}"
done
