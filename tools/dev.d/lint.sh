# Formatters and linters for C++, shell, Python, Go and the edge's page.

venv=$build/venv

project_files() {
  find "$root" -mindepth 1 \( -path "$root/build" -o -path "$build" -o -name .git \
    -o -name .cache \) -prune -o -type f -print | sort
}

is_shell_script() { [[ $1 == *.sh || (-x $1 && $(head -c 32 "$1" | tr -d '\0') == '#!'*sh*) ]]; }

# Prints each file, or the unit of a unity build that includes it, which parses the headers once.
translation_units() {
  local file units
  mapfile -t units < <(find "$build/lint" -path '*/Unity/unity_*.cxx')
  for file; do grep -lF "\"$file\"" "${units[@]}" /dev/null || echo "$file"; done | sort -u
}

# Largest first, so that the last to finish is a quick one.
lint_with_clang_tidy() {
  need_packages build peer_libraries
  cmake -S "$root" --preset release -B "$build/lint" --log-level=WARNING \
    -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON -DROCKET_BUILD_BENCH=ON \
    -DROCKET_BUILD_FUZZERS=ON >/dev/null || return
  translation_units "$@" | xargs -d '\n' stat --printf '%s %n\0' | sort -zrn | cut -z -d ' ' -f 2- |
    xargs -0 -n 1 -P "$jobs" clang-tidy -p "$build/lint" --quiet --extra-arg=-fno-caret-diagnostics \
      --config-file="$root/.clang-tidy" --header-filter="^$root/"
}

# Parts of tools/dev share its variables, so they are checked through it.
lint_with_shellcheck() {
  local file scripts=()
  for file; do
    if [[ $file == "$root"/tools/dev.d/*.sh ]]; then file=$root/tools/dev; fi
    [[ " ${scripts[*]} " == *" $file "* ]] || scripts+=("$file")
  done
  shellcheck --external-sources --check-sourced "${scripts[@]}"
}

lint_with_ruff() {
  "$venv/bin/ruff" format --no-cache --diff -q "$@" && "$venv/bin/ruff" check --no-cache -q "$@"
}

lint_with_mypy() { "$venv/bin/mypy" --strict --no-error-summary --cache-dir "$build/mypy" "$@"; }

# It takes its settings from the folder that it runs in.
biome() { (cd "$root/rocketbufs/streams/hls/page" && "$build/biome/node_modules/.bin/biome" "$@"); }

lint_with_biome() { biome ci --error-on-warnings --colors=off "$@"; }

lint_with_gofmt() { provide_go && ! gofmt -d "$@" 2>&1 | grep .; }

lint_with_clang_format() { clang-format --dry-run --Werror "$@"; }

# A cycle can pass through any file, so it reads them all whichever are named.
lint_with_includes() { python3 -B "$root/tools/dev.d/check_includes.py" "$root"; }

# run_linter NAME FILE...
run_linter() {
  local name=$1 started=$SECONDS
  shift
  (($# > 0)) || return 0
  "lint_with_${name//-/_}" "$@" || complaints+=("$name")
  echo "$name: $# files in $((SECONDS - started)) s"
}

command_lint() {
  local fix=false file files=() cxx=() units=() shell=() python=() go=() page=() complaints=()
  for file; do
    if [[ $file == --fix ]]; then
      fix=true
    else
      [[ -e $file ]] || die_of_usage "there is no file or flag '$file'"
      mapfile -t -O "${#files[@]}" files < <(find "$(readlink -f "$file")" -type f)
    fi
  done
  ((${#files[@]} > 0)) || mapfile -t files < <(project_files)
  for file in "${files[@]}"; do
    case $file in
      *.cc) cxx+=("$file") units+=("$file") ;;
      *.c | *.h) cxx+=("$file") ;;
      *.js | *.css | *.html) page+=("$file") ;;
      *.go) go+=("$file") ;;
      *.py) python+=("$file") ;;
      *) if is_shell_script "$file"; then shell+=("$file"); fi ;;
    esac
  done

  need_packages lint
  ((${#python[@]} == 0)) || install_python_linters
  ((${#page[@]} == 0)) || install_page_linter
  if $fix; then
    ((${#cxx[@]} == 0)) || clang-format -i "${cxx[@]}"
    ((${#go[@]} == 0)) || { provide_go && gofmt -w "${go[@]}"; }
    ((${#page[@]} == 0)) || biome format --write "${page[@]}"
    if ((${#python[@]} > 0)); then
      "$venv/bin/ruff" check --no-cache -q --select I --fix "${python[@]}" # Sorts the imports.
      "$venv/bin/ruff" format --no-cache -q "${python[@]}"
    fi
  fi
  say "Linting"
  run_linter clang-format "${cxx[@]}"
  run_linter includes "${cxx[@]}"
  run_linter shellcheck "${shell[@]}"
  run_linter ruff "${python[@]}"
  run_linter mypy "${python[@]}"
  run_linter gofmt "${go[@]}"
  run_linter biome "${page[@]}"
  run_linter clang-tidy "${units[@]}"
  ((${#complaints[@]} == 0)) || die "lint failed: ${complaints[*]}"
}
