// tierfs status.
#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "tiering/base/text.h"
#include "tools/cli/client.h"
#include "tools/cli/commands.h"

namespace tierfs {
namespace {

std::string Time(const Json& seconds) {
  return FormatDuration(
      std::chrono::duration_cast<Duration>(std::chrono::duration<double>(seconds.get<double>())));
}

std::string Count(uint64_t count, const char* one, const char* many) {
  return fmt::format("{} {}", count, count == 1 ? one : many);
}

void Row(const char* label, const std::string& text) { fmt::print("  {:<21}{}\n", label, text); }

// What is still to be flushed is not saved yet.
std::string Saved(const Json& status) {
  const uint64_t written = status.at("written_bytes");
  const uint64_t spent =
      status.at("flushed_bytes").get<uint64_t>() + status.at("dirty_bytes").get<uint64_t>();
  if (written <= spent) return "nothing yet";
  return fmt::format("{} ({}%)", FormatSize(written - spent), (written - spent) * 100 / written);
}

std::string AtRisk(const Json& status) {
  if (status.at("dirty_files") == 0) return "nothing";
  return fmt::format("{} in {}, the oldest from {} ago", FormatSize(status.at("dirty_bytes")),
                     Count(status.at("dirty_files"), "file", "files"),
                     Time(status.at("oldest_dirty_seconds")));
}

std::string NextFlush(const Json& status) {
  if (status.at("flushing")) {
    return fmt::format("running: {} of {}", FormatSize(status.at("flush_done_bytes")),
                       FormatSize(status.at("flush_total_bytes")));
  }
  if (status.at("dirty_files") == 0) return "none needed";
  const Json& next = status.at("next_flush_seconds");
  if (next.is_null()) return "at `tierfs flush-now` or unmount";
  return next == 0 ? "due; waiting for a pause in saving" : "in " + Time(next);
}

void Print(const Json& status) {
  const std::string point = status.at("mountpoint");
  const std::string source = status.at("source");
  fmt::print("{} ({}{}pid {})\n", point, source == point ? "" : "from " + source + ", ",
             status.at("read_only") ? "read-only, " : "", status.at("pid").get<int>());
  for (const Json& error : status.at("errors")) Row("ERROR", error);
  for (const Json& held : status.at("held_back")) {
    Row("HELD BACK",
        held.at("path").get<std::string>() + ": " + held.at("reason").get<std::string>());
  }
  Row("Written by programs", fmt::format("{} in {}", FormatSize(status.at("written_bytes")),
                                         Count(status.at("saves"), "save", "saves")));
  const uint64_t spilled = status.at("spilled_bytes");
  Row("Written to disk",
      fmt::format(
          "{} in {}{}", FormatSize(status.at("flushed_bytes")),
          Count(status.at("flushes"), "flush", "flushes"),
          spilled == 0 ? "" : "; " + FormatSize(spilled) + " of it spilled for lack of RAM"));
  Row("Saved", Saved(status));
  Row("At risk", AtRisk(status));
  Row("Next flush", NextFlush(status));
  Row("RAM tier", fmt::format("{} of {}", FormatSize(status.at("ram_bytes")),
                              FormatSize(status.at("ram_limit_bytes"))));
  for (const Json& path : status.at("being_written")) Row("Being written", path);
  for (const Json& warning : status.at("warnings")) Row("Warning", warning);
}

}  // namespace

Status ShowStatus(const std::string& path, bool as_json) {
  TRY_VALUE(mount, FindMount(path));
  TRY_VALUE(status, Call(mount, {{"command", "status"}}));
  if (as_json) {
    fmt::print("{}\n", status.dump(2));
  } else {
    Print(status);
  }
  return {};
}

}  // namespace tierfs
