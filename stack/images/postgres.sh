#!/bin/bash
# The part of the official postgres image's entry point that the stack relies on.
set -euo pipefail

if [[ $1 == postgres && ! -s $PGDATA/PG_VERSION ]]; then
    initdb --no-sync --auth-local=trust --pwfile=<(echo "$POSTGRES_PASSWORD")
    echo "host all all all scram-sha-256" >>"$PGDATA/pg_hba.conf"

    # No TCP while the scripts run, so that a health check cannot pass on a half-made database.
    pg_ctl start --wait -o "-c listen_addresses=''"
    createdb "$POSTGRES_DB"
    shopt -s nullglob
    for script in /docker-entrypoint-initdb.d/*.sql; do
        psql --set ON_ERROR_STOP=1 --dbname "$POSTGRES_DB" --file "$script"
    done
    pg_ctl stop --wait
    echo "listen_addresses = '*'" >>"$PGDATA/postgresql.conf"
fi
exec "$@"
