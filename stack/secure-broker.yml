# Makes the broker require SASL over TLS from clients on the host, and enforce ACLs on them.
#
#   stack/make-certificate.sh
#   docker compose -f docker-compose.yml -f stack/secure-broker.yml up --wait
#
# The user `admin` may do anything; `gapless` only what an ACL grants. Connect stays on the inner network.
services:
  kafka:
    environment:
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:SASL_SSL,CONTROLLER:PLAINTEXT,INTERNAL:PLAINTEXT
      KAFKA_SSL_KEYSTORE_TYPE: PEM
      KAFKA_SSL_KEYSTORE_LOCATION: /tmp/broker.pem
      KAFKA_SASL_ENABLED_MECHANISMS: PLAIN
      KAFKA_LISTENER_NAME_HOST_PLAIN_SASL_JAAS_CONFIG: >-
        org.apache.kafka.common.security.plain.PlainLoginModule required
        user_admin="admin-secret" user_gapless="gapless-secret";
      KAFKA_AUTHORIZER_CLASS_NAME: org.apache.kafka.metadata.authorizer.StandardAuthorizer
      KAFKA_SUPER_USERS: User:admin;User:ANONYMOUS
    volumes:
      - ./stack/tls/broker.pem:/tmp/broker.pem:ro
