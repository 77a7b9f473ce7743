#!/bin/sh
# Waits for an answer, streams one, then starts work and reads its events later: examples/curl.sh AGENT TEXT
set -eu
gateway=${BATON_URL:-http://127.0.0.1:7411}
agent=$1
body=$(printf '{"text":"%s"}' "$(printf %s "$2" | sed 's/["\\]/\\&/g')")

post() {
  curl --silent --show-error --fail-with-body --no-buffer "$gateway/v1/agents/$agent:$1" \
    --header 'content-type: application/json' --data "$body"
}

echo '# Wait for the outcome'
post delegate

echo '# Stream the events'
post stream

echo '# Start the work, and follow it from another connection'
id=$(post start | sed 's/^{"id":"\([^"]*\)".*/\1/')
curl --silent --show-error --fail-with-body --no-buffer "$gateway/v1/delegations/$id/events"
