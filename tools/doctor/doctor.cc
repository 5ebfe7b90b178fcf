// tierfs doctor [DIR]
#include <fmt/core.h>
#include <sys/stat.h>

#include <nlohmann/json.hpp>

#include "tiering/base/text.h"
#include "tools/cli/client.h"
#include "tools/cli/commands.h"
#include "tools/cli/rows.h"
#include "tools/doctor/machine.h"
#include "tools/doctor/trial.h"

namespace tierfs {
namespace {

void PrintFinding(const Finding& finding) {
  constexpr std::array kVerdicts = {"ok", "absent", "warning", "FAILED"};
  fmt::print("{:<9}{:<10}{}\n", kVerdicts.at(finding.verdict), finding.subject, finding.text);
  if (!finding.fix.empty()) fmt::print("{:19}fix: {}\n", "", finding.fix);
  std::fflush(stdout);
}

Finding CheckDaemon(const Mount& mount, const Result<Json>& status) {
  if (!status) return {Finding::kFailed, "daemon", status.error().Message()};
  const Json& errors = status->at("errors");
  if (!errors.empty()) return {Finding::kWarning, "daemon", errors.back(), "see `tierfs status`"};
  const std::string version = Printable(status->value("version", "0.1.0"));
  const std::string text = fmt::format("version {} serves {}", version, Printable(mount.point));
  if (version == TIERFS_VERSION) return {Finding::kOk, "daemon", text};
  const bool has_keeper = !status->value("keeper_pid", Json()).is_null();
  return {Finding::kWarning, "daemon", text + ", and this program is " TIERFS_VERSION,
          has_keeper ? "`tierfs upgrade`" : "unmount, and mount again"};
}

}  // namespace

Status Doctor(const std::string& folder) {
  int failures = 0;
  const Report report = [&](const Finding& finding) {
    failures += finding.verdict == Finding::kFailed ? 1 : 0;
    PrintFinding(finding);
  };
  std::string place = Resolve(folder.empty() ? "." : folder);
  std::string device;
  const Result<Mount> mount = FindMount(place);
  if (mount) {
    const Result<Json> status = Call(*mount, {{"command", "status"}});
    report(CheckDaemon(*mount, status));
    device = status.value_or(Json::object()).value("disk_device", "");
    // A trial inside would flush someone's training.
    place = Resolve(mount->source + "/..");
  }
  struct stat stat {};
  if (::stat(place.c_str(), &stat) != 0) return FailErrno("examine", place);
  if (device.empty()) device = DeviceName(stat.st_dev);
  for (const Finding& finding : CheckMachine(place, device)) report(finding);

  const bool may_move = mount || folder.empty();
  RunTrial(may_move && access(place.c_str(), W_OK) != 0 ? Resolve("/var/tmp") : place, report);
  return failures == 0 ? Status() : Refuse(Count(failures, "check", "checks") + " failed");
}

}  // namespace tierfs
