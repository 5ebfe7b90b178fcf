// Hands a program's arguments to CLI11.
#pragma once

#include <CLI/CLI.hpp>
#include <span>

namespace tierfs {

// CLI11 would split a word in brackets into a list. Only a path can start with one here.
inline void ParseArguments(CLI::App& app, std::span<char*> argv) {
  std::vector<std::string> last_first;
  for (; argv.size() > 1; argv = argv.first(argv.size() - 1))
    last_first.push_back(std::string(*argv.back() == '[' ? "./" : "") + argv.back());
  app.parse(last_first);
}

}  // namespace tierfs
