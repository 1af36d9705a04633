#!/bin/sh
# Runs three nodes in the foreground, with their files under BUILD/cluster.
# Usage: run-cluster.sh BUILD PORT.  Node N serves PORT+N-1, and its peers at PORT+100+N-1.

set -eu

build=$(realpath "$1")
port=$2
PATH=$PATH:/usr/sbin
modules=$(nginx -V 2>&1 | sed -n 's/.*--modules-path=\([^ ]*\).*/\1/p')
pids=

start_node() {
    prefix=$build/cluster/$1
    mkdir -p "$prefix"
    cat >"$prefix/nginx.conf" <<CONF
load_module "$modules/ngx_stream_module.so";
load_module "$build/ngx_stream_kafka_module.so";

daemon off;
worker_processes 2;
pid nginx.pid;
error_log stderr warn;

events {}

stream {
    kafka_broker main {
        path    data;
        node_id $1;
        peer 1 127.0.0.1:$((port + 100));
        peer 2 127.0.0.1:$((port + 101));
        peer 3 127.0.0.1:$((port + 102));
        peer_insecure on;
    }

    server {
        listen 127.0.0.1:$((port + $1 - 1));
        kafka  main;
        kafka_advertise 127.0.0.1:$((port - 1))+\$kafka_node_id;
    }

    server {
        listen 127.0.0.1:$((port + 100 + $1 - 1));
        kafka_peer main;
    }
}
CONF

    # In a session of its own, so that Ctrl-C reaches it only as a graceful stop.
    setsid nginx -p "$prefix/" -c "$prefix/nginx.conf" -e stderr &
    pids="$pids $!"

    # The others would wait in vain for one that cannot start, which has said why.
    until [ "$(cat "$prefix/nginx.pid" 2>/dev/null)" = $! ]; do
        kill -0 $! 2>/dev/null || return 1
        sleep 0.05
    done
}

stop_nodes() {
    for pid in $pids; do
        kill -QUIT "$pid" 2>/dev/null || true
    done

    wait
}

cat <<TEXT
Starting three Kafka nodes on 127.0.0.1:$port to $((port + 2)), with their files in $1/cluster.
Ctrl-C stops them.  In another terminal, try:

    echo hello | kcat -b 127.0.0.1:$port -t demo -P
    kcat -b 127.0.0.1:$port -t demo -L
    kill -QUIT \$(cat $1/cluster/1/nginx.pid)
    kcat -b 127.0.0.1:$((port + 1)) -t demo -C -e

TEXT

trap stop_nodes INT TERM HUP

for node in 1 2 3; do
    start_node "$node" || { stop_nodes; exit 1; }
done

wait
