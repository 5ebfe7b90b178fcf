// tierfs flush-now and tierfs unmount.
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "tiering/base/text.h"
#include "tools/cli/client.h"
#include "tools/cli/commands.h"
#include "tools/cli/flush_report.h"
#include "tools/cli/unmounting.h"

namespace tierfs {

Status FlushNow(const std::string& path, bool force) {
  TRY_VALUE(mount, FindMount(path));
  TRY_VALUE(report, Call(mount, {{"command", "flush"}, {"force", force}}));
  PrintUnflushed(report);
  PrintConflicts(report);
  const std::string main_error = ErrorIn(report, "main_error");
  const std::string mirror_error = ErrorIn(report, "mirror_error");
  std::vector<std::string> errors;
  if (!main_error.empty()) errors.push_back(main_error);
  if (report.at("stranded")) errors.emplace_back("not every file is safe under its name");
  if (errors.empty()) fmt::print("flushed {}\n", FormatSize(report.at("flushed_bytes")));
  if (!mirror_error.empty()) {
    errors.push_back(mirror_error);
  } else if (const Json mirrored = report.value("mirrored_bytes", Json()); !mirrored.is_null()) {
    fmt::print("mirrored {}\n", FormatSize(mirrored));
  }
  if (errors.empty()) return {};
  std::fflush(stdout);
  return Refuse(fmt::format("{}", fmt::join(errors, "\ntierfs: ")));
}

Status FlushAndUnmount(const std::string& path) {
  TRY_VALUE(mount, FindMount(path));
  std::ignore = chdir("/");
  TRY_VALUE(flushed, FlushBeforeUnmount(mount));
  Status followed = Call(mount, {{"command", "status"}}).and_then([&](const Json& status) {
    return AwaitOnFlush(mount, status);
  });
  TRY(UnmountFlushed(mount, flushed));
  return followed;
}

}  // namespace tierfs
