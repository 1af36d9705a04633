#!/bin/sh
# Installs what the end-to-end tests need under build/: a Python environment, kafka-python 2.0 and
# the jars of Apache Kafka. Each part keeps a copy of the file it was made from, and is made again
# only when that file changes. With the argument "all", also Kafka Streams, Connect,
# MirrorMaker 2, the Go and Node.js clients, Prometheus and rsyslog, and with "bench", Kroxylicious.

set -eu
cd "$(dirname "$0")/.."

# install_part FOLDER SOURCE FUNCTION
install_part() {
    if cmp -s "$2" "$1/.made-from"; then
        return
    fi

    echo "installing $1 from $2"
    rm -rf "$1"
    "$3" "$PWD/$1" "$2"
    cp "$2" "$1/.made-from"
}

pip_install() {
    build/venv/bin/python -m pip install --quiet --disable-pip-version-check "$@"
}

python_environment() {
    python3 -m venv "$1"
    pip_install --requirement "$2"
}

python_folder() {
    pip_install --target "$1" --requirement "$2"
}

jars() {
    mvn --batch-mode --quiet --file "$2" dependency:copy-dependencies -DoutputDirectory="$1"
}

node_modules() {
    mkdir -p "$1"
    cp t/node/package.json "$2" "$1"
    npm ci --prefix "$1" --silent --ignore-scripts --no-audit
}

# Unpacked and not installed, since that would start them as services.
daemons() {
    mkdir -p "$1"
    (cd "$1" && xargs apt-get download -qq) <"$2"
    for package in "$1"/*.deb; do
        dpkg-deb --extract "$package" "$1" && rm "$package"
    done
}

install_part build/venv t/requirements.txt python_environment
install_part build/kafka-python-2 t/requirements-kafka-python-2.txt python_folder
install_part build/kafka/4.4.0 t/java/kafka-4.4.0.pom.xml jars
install_part build/kafka/3.9.1 t/java/kafka-3.9.1.pom.xml jars

if [ "${1:-}" = bench ]; then
    install_part build/kroxylicious t/java/kroxylicious.pom.xml jars
fi

if [ "${1:-}" = all ]; then
    install_part build/streams t/java/streams-4.4.0.pom.xml jars
    install_part build/connect t/java/connect-4.3.1.pom.xml jars
    install_part build/node t/node/package-lock.json node_modules
    install_part build/daemons t/daemons.txt daemons
    go build -C t/go -buildvcs=false -o ../../build/go/clients .
fi
