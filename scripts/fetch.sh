# Fetches a program into the target folder, without root. Not run by itself: the script that reads
# it sets $root, $program and $folder, and defines `usable PATH`.

store=${CARGO_TARGET_DIR:-target}/$folder
case $store in /*) ;; *) store=$root/$store ;; esac
fetched=$store/$program
log=$store/fetch.log

# Each from_* leaves the program at "$work/bin/$program", or fails.

from_debian() {
    command -v apt-get && command -v dpkg || return 1
    unpack_debs && return
    # The system's package lists are missing or stale, and only root may refresh them.
    mkdir -p lists/partial cache
    set -- -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache"
    apt-get "$@" update && unpack_debs "$@"
}

# shellcheck disable=SC2086 # one word a package
unpack_debs() {
    # A dry run names what is missing, the libraries' own libraries included.
    missing=$(apt-get "$@" --simulate --no-install-recommends install $debian_packages |
        awk '$1 == "Inst" && $2 ~ /^lib/ { print $2 }')
    apt-get "$@" download $debian_packages $missing || return 1
    for deb in ./*.deb; do
        dpkg -x "$deb" debian || return 1
    done
    rm -rf ./*.deb lists cache
    libraries=$(find "$work/debian" -name '*.so*' -exec dirname {} \; | sort -u | paste -sd: -)
    mkdir -p bin
    cat >"bin/$program" <<WRAPPER
#!/bin/sh
LD_LIBRARY_PATH="$libraries" exec "$(find "$work/debian" -path "*bin/$program")" "\$@"
WRAPPER
    chmod +x "bin/$program"
}

from_conda() {
    [ -n "$conda_package" ] || return 1
    conda=$(command -v micromamba || command -v mamba || command -v conda) || return 1
    "$conda" create --yes --prefix "$work/conda" --override-channels --channel conda-forge "$conda_package" &&
        ln -s conda/bin bin
}

from_homebrew() {
    command -v brew && brew install "$formula" || return 1
    mkdir bin && ln -s "$(find "$(brew --prefix "$formula")/" -path "*bin/$program")" bin/
}

# fetch DEBIAN_PACKAGES CONDA_PACKAGE HOMEBREW_FORMULA: prints the program's path, or fails.
fetch() {
    debian_packages=$1 conda_package=$2 formula=$3
    mkdir -p "$store"
    echo "No usable $program on PATH: fetching one into $store" >&2
    for source in debian conda homebrew; do
        # Callers that run at once each fill a folder of their own; the first to link it wins.
        work=$(mktemp -d "$store/$source.XXXXXX")
        if (cd "$work" && "from_$source") >>"$log" 2>&1 && usable "$work/bin/$program"; then
            if ! ln -s "$work/bin/$program" "$fetched" 2>/dev/null; then
                if usable "$fetched"; then rm -rf "$work"; else ln -sf "$work/bin/$program" "$fetched"; fi
            fi
            echo "$fetched"
            return
        fi
        rm -rf "$work"
    done
    return 1
}
