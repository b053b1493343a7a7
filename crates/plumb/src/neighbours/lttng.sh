#!/bin/sh
# Ends an LTTng session when its input closes, and so however plumb ends.
# Arguments: the session's name, and the command of a session daemon if one is needed.
session=$1 daemon=
shift
if [ $# -gt 0 ]; then
    "$@" </dev/null 2>"$LTTNG_HOME/errors" &
    daemon=$!
    echo $daemon >"$LTTNG_HOME/daemon"
fi
read -r _
lttng --no-sessiond destroy "$session"
if [ -n "$daemon" ]; then
    kill "$daemon"
    wait "$daemon"
fi
rm -r "$LTTNG_HOME"
