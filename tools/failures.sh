# shellcheck shell=bash

# usage: name_failures LOG
# Prints a line for each test or linter that failed in a log of pytest, ctest or tools/lint. If the
# log names none, as after a crash, it prints the log's last line.
name_failures() {
  local names
  names=$(sed -nE '
    # pytest, in its summary; and in the traceback with which the time limit ends it
    s/^(FAILED|ERROR) (tests\/[^[ ]*(\[.*\])?)( - .*)?$/\2/p
    s/^  File ".*\/(tests\/.*\.py)", line [0-9]+ in (test_\w+)$/\1::\2 (hung or crashed)/p
    # GoogleTest, and ctest
    s/^\[  FAILED  \] ([^ ,]+\.[^ ,]+).*/\1/p
    s/^\s+[0-9]+ - (\S+ \(.*\))$/\1/p
    s/^lint: failed: //p
  ' "$1" | awk '!seen[$0]++')
  printf '%s\n' "${names:-$(tail -n 1 "$1")}"
}
