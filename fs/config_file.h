// Reads a config file into keys, values and their lines. What they mean is not known here.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tiering/base/error.h"

namespace tierfs {

struct ConfigText {
  std::string name;    // Printable.
  std::string folder;  // Absolute.
  std::string text;
  bool is_private = false;  // Nobody but root and the reader can write to it.
};

struct ConfigEntry {
  std::string key;    // In lower case.
  std::string value;  // A number or a boolean as it would be typed after -o.
  bool is_string = false;
  uint32_t line = 0;
  std::optional<std::vector<std::string>> words;  // Of a list, in place of a value.
};

struct ConfigRule {
  std::vector<ConfigEntry> entries;
  uint32_t line = 0;
};

// Everything is in the order of the file.
struct Config {
  std::string name;
  std::string folder;
  bool is_private = false;
  std::vector<ConfigEntry> options;
  std::vector<ConfigRule> rules;

  tl::unexpected<Error> RefuseAt(uint32_t line, const std::string& cause) const;
};

// Refuses anything but a small regular file, and does not wait for a pipe's writer.
Result<ConfigText> ReadConfigText(const std::string& path);
Result<Config> ParseConfig(const ConfigText& source);

}  // namespace tierfs
