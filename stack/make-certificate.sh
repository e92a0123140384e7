#!/bin/bash
# Makes the throwaway certificate of secure-broker.yml. Clients trust stack/tls/ca.pem.
set -euo pipefail
mkdir -p "$(dirname "$0")/tls"
cd "$(dirname "$0")/tls"

openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=localhost \
    -addext subjectAltName=DNS:localhost,IP:127.0.0.1 -keyout broker.pem -out ca.pem 2>/dev/null
cat ca.pem >>broker.pem
# The broker runs as another user.
chmod a+r broker.pem
