# Stand-ins for the official images, for machines that reach no image registry. They read the same
# variables as the originals, as far as docker-compose.yml uses them. build.sh makes the base and the jars.
ARG BASE

FROM ${BASE} AS postgres
ENV PATH=/usr/lib/postgresql/15/bin:/usr/bin:/usr/sbin PGDATA=/var/lib/postgresql/data LANG=C.UTF-8
COPY postgres.sh /entrypoint.sh
RUN install --directory --owner postgres /run/postgresql
USER postgres
STOPSIGNAL SIGINT
ENTRYPOINT ["/entrypoint.sh"]
CMD ["postgres"]

FROM ${BASE} AS kafka
COPY jars/kafka /opt/kafka/libs
COPY kafka.sh log4j2.properties /opt/kafka/
RUN /opt/kafka/kafka.sh install
USER nobody
CMD ["/opt/kafka/kafka.sh", "broker"]

FROM kafka AS connect
COPY jars/plugins /kafka/connect
CMD ["/opt/kafka/kafka.sh", "connect"]
