#!/bin/bash
# Starts a broker as apache/kafka does, a worker as quay.io/debezium/connect does, or one of Kafka's tools.
set -euo pipefail

declare -A tools=(
    [kafka-acls.sh]=org.apache.kafka.tools.AclCommand
    [kafka-configs.sh]=kafka.admin.ConfigCommand
    [kafka-console-consumer.sh]=org.apache.kafka.tools.consumer.ConsoleConsumer
    [kafka-topics.sh]=org.apache.kafka.tools.TopicCommand
)

read -ra options <<<"${KAFKA_HEAP_OPTS:-${HEAP_OPTS:-}} ${KAFKA_JVM_PERFORMANCE_OPTS:-}"
java=(java "${options[@]}" -Dlog4j2.configurationFile=/opt/kafka/log4j2.properties -cp '/opt/kafka/libs/*')

# Prints PREFIX_A_B=value as a.b=value.
properties() {
    local variable name
    for variable in $(compgen -e "$1"); do
        [[ $variable == *_OPTS ]] && continue
        name=${variable#"$1"}
        name=${name,,}
        echo "${name//_/.}=${!variable}"
    done
}

tool=${tools[${0##*/}]:-}
if [[ $tool ]]; then
    LOG_LEVEL=ERROR exec "${java[@]}" "$tool" "$@"
fi

case $1 in
install)
    mkdir /opt/kafka/bin
    for tool in "${!tools[@]}"; do
        ln -s ../kafka.sh "/opt/kafka/bin/$tool"
    done
    ;;
broker)
    properties KAFKA_ >/tmp/server.properties
    if [[ ! -e $KAFKA_LOG_DIRS/meta.properties ]]; then
        "${java[@]}" kafka.tools.StorageTool format --cluster-id "$CLUSTER_ID" --config /tmp/server.properties
    fi
    exec "${java[@]}" kafka.Kafka /tmp/server.properties
    ;;
connect)
    cat - <(properties CONNECT_) >/tmp/worker.properties <<EOF
bootstrap.servers=$BOOTSTRAP_SERVERS
group.id=${GROUP_ID:-1}
config.storage.topic=$CONFIG_STORAGE_TOPIC
offset.storage.topic=$OFFSET_STORAGE_TOPIC
status.storage.topic=$STATUS_STORAGE_TOPIC
key.converter=${KEY_CONVERTER:-org.apache.kafka.connect.json.JsonConverter}
value.converter=${VALUE_CONVERTER:-org.apache.kafka.connect.json.JsonConverter}
offset.flush.interval.ms=${OFFSET_FLUSH_INTERVAL_MS:-60000}
plugin.path=/kafka/connect
EOF
    exec "${java[@]}" org.apache.kafka.connect.cli.ConnectDistributed /tmp/worker.properties
    ;;
esac
