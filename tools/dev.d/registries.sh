# What comes from PyPI, npm, Maven, Go's modules and conda-forge, into build/. Fixed versions keep a
# new release from failing old code.

# install_once FOLDER INSTALLER PACKAGE...: does nothing if those very packages are there.
install_once() {
  local folder=$1 installer=$2
  shift 2
  [[ $(cat "$folder/installed" 2>/dev/null) != "$*" ]] || return 0
  say "Installing $* in $folder"
  "$installer" "$folder" "$@" || die "cannot install $*; check that the registry can be reached"
  echo "$*" >"$folder/installed"
}

from_pypi() { python3 -m venv --clear "$1" && "$1/bin/pip" install -q "${@:2}"; }

from_conda_forge() {
  rm -rf "$1"
  micromamba create -y -q -p "$1" --override-channels -c conda-forge "${@:2}" >&2
}

from_npm() {
  # Node.js from elsewhere than Debian brings an npm that conflicts with Debian's.
  hash npm 2>/dev/null || install_packages node || return
  npm install --prefix "$1" --silent --ignore-scripts --no-audit --no-fund "${@:2}"
}

# from_maven FOLDER GROUP:ARTIFACT:VERSION...: puts their jars, and all that those need, in FOLDER/lib.
from_maven() {
  local folder=$1 package group artifact version
  rm -rf "$folder"
  mkdir -p "$folder"
  {
    echo '<project><modelVersion>4.0.0</modelVersion><groupId>rocket</groupId>'
    echo '<artifactId>jars</artifactId><version>0</version><dependencies>'
    for package in "${@:2}"; do
      IFS=: read -r group artifact version <<<"$package"
      echo "<dependency><groupId>$group</groupId><artifactId>$artifact</artifactId>"
      echo "<version>$version</version></dependency>"
    done
    echo '</dependencies></project>'
  } >"$folder/pom.xml"
  MAVEN_OPTS="${MAVEN_OPTS-} -XX:TieredStopAtLevel=1" mvn -B -q -f "$folder/pom.xml" \
    org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies \
    -DoutputDirectory="$folder/lib" >&2
}

from_go_modules() { GOBIN=$1 CGO_ENABLED=0 go install "${@:2}"; }

# Debian 12's Go is too old for what we build with it, so conda-forge's stands in for that or none.
provide_go() {
  local version oldest=go1.26
  version=$(go env GOVERSION 2>/dev/null) || version=go0
  ! printf '%s\n' "$oldest" "$version" | sort -CV || return 0
  if ! hash micromamba 2>/dev/null; then
    echo "tools/dev: there is no $oldest or later, nor micromamba to fetch it" >&2
    return 1
  fi
  exclusively go install_once "$build/go" from_conda_forge go-nocgo=1.26.3 || return
  PATH=$build/go/bin:$PATH
}

# Apache Kafka's broker, its Java client and its tools.
install_kafka() {
  hash javac mvn 2>/dev/null || install_packages java || return
  exclusively kafka install_once "$build/kafka" from_maven org.apache.kafka:kafka-tools:4.1.0 \
    org.apache.kafka:kafka_2.13:4.1.0 org.slf4j:slf4j-simple:1.7.36
}

# Debian's nats-server is too old to sync each write. Without Go, the rows that need that are skipped.
install_jetstream() {
  provide_go || return 0
  install_once "$build/jetstream" from_go_modules github.com/nats-io/nats-server/v2@v2.15.3
}

# Debian's Redis libraries are too old to speak RESP3. hls.js is the version that the edge's page names.
install_test_clients() {
  export ROCKET_TEST_REDIS_CLIENTS=$build/redis-clients
  export ROCKET_TEST_HLS_JS=$build/page/node_modules/hls.js/dist/hls.min.js
  install_once "$build/redis-clients/python" from_pypi redis==8.2.1
  install_once "$build/redis-clients" from_npm ioredis@6.2.0 # It pins its own dependencies.
  install_once "$build/page" from_npm hls.js@1.7.5
}

# Debian 12 has neither ruff nor Biome.
install_python_linters() { install_once "$build/venv" from_pypi ruff==0.6.9 mypy==1.11.2; }
install_page_linter() { install_once "$build/biome" from_npm @biomejs/biome@2.6.12; }
