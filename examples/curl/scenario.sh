#!/bin/sh
# A whole scenario with curl alone: it starts a job, publishes two messages to CHANNEL, reports, and waits.
# Needs ANABRANCH_URL and ANABRANCH_TOKEN, and a receiver on the channel.
set -eu
channel=${1:-people}

call() {
    path=$1
    shift
    # The token goes in on standard input, so that other users of the machine cannot see it.
    printf 'Authorization: Bearer %s\n' "$ANABRANCH_TOKEN" |
        curl --silent --show-error --fail-with-body --header @- "$@" "$ANABRANCH_URL/api/v1/$path"
}

job=$(call jobs --data '{"flow": "curl-example", "external": true}')
root=${job#*\"root\":\"}
root=${root%%\"*}

call messages --data '{"root": "'"$root"'", "source": "registry", "channel": "'"$channel"'", "messages": [
    {"key": "1", "data": {"id": 1}},
    {"key": "2", "data": {"id": 2}}
]}' >&2

call events --data '[
    {"type": "log", "root": "'"$root"'", "text": "read 2 people"},
    {"type": "source.closed", "root": "'"$root"'", "source": "registry", "channel": "'"$channel"'",
     "messages": 2, "status": "done"},
    {"type": "job.finished", "root": "'"$root"'", "sources": 1, "status": "done"}
]' >&2

call "jobs/$root?wait=60"
