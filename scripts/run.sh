#!/bin/sh
# Runs a broker in the foreground, with its files under BUILD/run.  Usage: run.sh BUILD PORT

set -eu

build=$(realpath "$1")
port=$2
prefix=$build/run
PATH=$PATH:/usr/sbin
modules=$(nginx -V 2>&1 | sed -n 's/.*--modules-path=\([^ ]*\).*/\1/p')

mkdir -p "$prefix"
cat >"$prefix/nginx.conf" <<CONF
load_module "$modules/ngx_stream_module.so";
load_module "$build/ngx_stream_kafka_module.so";

daemon off;
worker_processes auto;
pid nginx.pid;
error_log stderr warn;

events {}

stream {
    kafka_broker main {
        path data;
    }

    server {
        listen 127.0.0.1:$port;
        kafka  main;
    }
}
CONF

cat <<TEXT
Starting a Kafka broker on 127.0.0.1:$port, with its data in $1/run/data.
Ctrl-C stops it.  In another terminal, try:

    echo hello | kcat -b 127.0.0.1:$port -t demo -P
    kcat -b 127.0.0.1:$port -t demo -C -e

TEXT

exec nginx -p "$prefix/" -c "$prefix/nginx.conf" -e stderr
