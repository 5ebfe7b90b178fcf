# shellcheck shell=bash
# For tierfs and mount.tierfs. The words come from --help.

_tierfs_section() {
  local heading=$1
  shift
  "$@" --help 2>/dev/null | sed -n "/^$heading:/I,/^\$/p"
}

_tierfs() {
  local cur prev words cword
  _init_completion -n = || return
  local program=${1/#\~\//$HOME/} mounter i choices
  mounter=${program%/*}/mount.tierfs
  [[ $program == */* ]] || mounter=mount.tierfs
  local command=("$program")
  [[ $program == *mount.tierfs ]] || ((cword == 1)) || command+=("${words[1]}")

  for ((i = 2; i < cword; i++)); do
    if [[ ${words[1]} =~ ^(run|mark|snapshot)$ && ${words[i]} == -- ]]; then
      _command_offset $((i + 1))
      return
    fi
  done
  if [[ $prev == -o ]]; then
    choices=$(_tierfs_section "Mount options" "$mounter" | sed -nE 's/^ +([a-z_]+=?).*/\1/p')
    mapfile -t COMPREPLY < <(compgen -W "$choices" -P "${cur%"${cur##*,}"}" -- "${cur##*,}")
    compopt -o nospace 2>/dev/null
  elif [[ $cur == -* ]]; then
    choices=$(_tierfs_section Options "${command[@]}" | grep -oE '^ +-[-a-zA-Z, ]*' |
      grep -oE '(^| |,)--?[a-zA-Z][-a-z]*' | tr , ' ')
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$cur")
  elif [[ $program != *mount.tierfs ]] && ((cword == 1)); then
    choices=$(_tierfs_section Subcommands "$program" | sed -nE 's/^  ([a-z-]+).*/\1/p')
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$cur")
  else
    _filedir
  fi
}

complete -F _tierfs tierfs mount.tierfs
