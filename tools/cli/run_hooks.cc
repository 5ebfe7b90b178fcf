#include "tools/cli/run_hooks.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <map>
#include <set>
#include <sstream>

#include "fs/protocol/mount_table.h"
#include "tiering/base/text.h"
#include "tools/cli/child_command.h"
#include "tools/cli/client.h"
#include "tools/cli/rows.h"

namespace tierfs {
namespace {

// The hooks know these three too (cuda/python/tierfs/_hooks/report.py).
constexpr const char* kVariable = "TIERFS_HOOKS";
constexpr const char* kReportName = "tierfs-hooks";
constexpr size_t kLongestReport = 16 << 20;

constexpr size_t kMostReasons = 8;

Result<std::string> FindHooks() {
  for (const std::string& folder : LibraryFolders()) {
    const std::string archive = Resolve(JoinPath(folder, "tierfs/hooks.zip"));
    if (access(archive.c_str(), R_OK) != 0) continue;
    if (archive.find(':') == std::string::npos) return archive;
    return Refuse("Python cannot be given a path with a colon: " + Printable(archive));
  }
  return Refuse("lib/tierfs/hooks.zip is not installed beside this program");
}

}  // namespace

Result<RunHooks> RunHooks::TurnOn() {
  TRY_VALUE(archive, FindHooks());
  Fd report(memfd_create(kReportName, MFD_CLOEXEC));
  if (!report) return FailErrno("create a file in memory");
  const char* others = getenv("PYTHONPATH");
  const bool is_alone = others == nullptr || *others == '\0';
  setenv("PYTHONPATH", (is_alone ? archive : archive + ":" + others).c_str(), 1);
  // By its path, since launchers close the descriptors that they do not know.
  setenv(kVariable, fmt::format("{}/fd/{}", Resolve("/proc/self"), report.get()).c_str(), 1);
  return RunHooks(std::move(archive), std::move(report));
}

RunHooks RunHooks::TurnOff() {
  unsetenv(kVariable);  // An outer run may have set it.
  return {"", Fd()};
}

void RunHooks::Summarize() const {
  if (!report_) return;
  const std::string text =
      ReadWholeFile(AT_FDCWD, fmt::format("/proc/self/fd/{}", report_.get())).value_or("");
  uint64_t direct = 0;
  uint64_t saves = 0;
  std::map<std::string, uint64_t> reasons;
  std::set<std::string> notes;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with('!') && notes.size() < kMostReasons) notes.insert(line.substr(1));
    if (line.starts_with('-')) ++reasons[line.substr(1)];
    direct += line.starts_with('+') ? 1 : 0;
    saves += line.starts_with('+') || line.starts_with('-') ? 1 : 0;
  }
  for (const std::string& note : notes) Say(Printable(note));
  if (saves == 0) return;
  Say(fmt::format("{} of {}{} from Python went direct", direct,
                  text.size() >= kLongestReport ? "the first " : "",
                  Count(saves, "save", "saves")));
  std::vector<std::pair<std::string, uint64_t>> commonest(reasons.begin(), reasons.end());
  std::ranges::stable_sort(commonest, std::greater(), [](const auto& one) { return one.second; });
  uint64_t left = saves - direct;
  for (const auto& [reason, count] :
       std::span(commonest).first(std::min(commonest.size(), kMostReasons))) {
    Say(fmt::format("{} did not: {}", count, Printable(reason)));
    left -= count;
  }
  if (left > 0) Say(fmt::format("{} did not, for other reasons", left));
}

}  // namespace tierfs
