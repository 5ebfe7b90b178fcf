#include "fs/upgrades.h"

#include <fmt/format.h>

#include <sstream>

#include "fs/exit_code.h"
#include "fs/keeper/charter.h"
#include "fs/replies.h"
#include "fs/subprocess.h"
#include "fs/units.h"
#include "tiering/base/log.h"

namespace tierfs {
namespace {

using namespace std::chrono_literals;

constexpr std::array kFormatVersions = {kHandoverVersion, Board::kVersion,
                                        records::kJournalFormat.version};
constexpr std::array<uint32_t, kFormatVersions.size()> kOldestVersions = {2, 2, 1};
constexpr std::string_view kConsent = "can take over\n";
// A flush that is still running after this long begins again, as does a direct save.
constexpr Duration kTimeToRest = 30s;

}  // namespace

int RunTrial(const std::string& versions) {
  std::istringstream theirs(versions);
  for (size_t format = 0; format < kFormatVersions.size(); ++format) {
    uint32_t other = 0;
    if (!(theirs >> other) || other > kFormatVersions.at(format)) {
      fmt::print(stderr, "it is older than the daemon, and cannot read its formats\n");
      return kExitMountFailed;
    }
    if (other < kOldestVersions.at(format)) {
      fmt::print(stderr, "the daemon is too old for it; unmount, and mount again\n");
      return kExitMountFailed;
    }
  }
  fmt::print(stderr, "{}", kConsent);
  return kExitOk;
}

int Upgrades::Count() { return link_.Get(kLifeItem).note.value("upgrades", 0); }

Status Upgrades::TryOut(const Fd& program) const {
  Stat stat{};
  if (fstat(program.get(), &stat) != 0) return FailErrno("examine the new program");
  if (DeviceName(stat.st_dev) == mount_.device)
    return Refuse("the new program is inside the mount, and could not be read during the handover");
  const Result<Captured> trial = Capture(
      {PathToRun(program), "--as", kTrialRole, fmt::format("{}", fmt::join(kFormatVersions, " "))},
      STDERR_FILENO, 10s);
  if (trial && trial->succeeded && trial->output.ends_with(kConsent)) return {};
  const std::string said = trial ? Printable(Trim(trial->output).substr(0, 500))
                                 : Error{trial.error().code, "run it"}.Message();
  return Refuse("the new program cannot take over" + (said.empty() ? "" : ": " + said));
}

Status Upgrades::HandOver(Client& client) {
  client.Note({{"kind", "upgrade"}, {"upgrades", Count()}});
  const std::vector<Fd> programs = client.Consume();
  if (programs.empty()) return Refuse("the request lacks the new program");
  if (!link_.is_kept()) return Refuse("the mount was made with nokeeper; unmount, and mount again");
  TRY(TryOut(programs.front()));

  std::unique_lock alone(handing_over_, std::defer_lock);
  const Instant deadline = std::chrono::steady_clock::now() + kTimeToRest;
  for (bool is_late = false; !((is_late || engine_.IsAtRest()) && alone.try_lock());) {
    if (is_late) return Refuse("the mount is ending, or restoring files");
    std::this_thread::sleep_for(2ms);
    is_late = std::chrono::steady_clock::now() >= deadline;
  }
  TRY(engine_.CheckResumable());
  TRY(link_.HandOver(programs.front()));
  LogInfo("handing over to the installed program");
  leave_();
  return {};
}

Json Upgrades::Serve(Client& client) {
  Status done;
  if (!client.note().contains("upgrades")) {
    done = HandOver(client);
  } else if (client.note().at("upgrades") == Count()) {
    done = Refuse("the new daemon did not start; the log says why");
  }
  if (done) return {{"pid", getpid()}, {"version", TIERFS_VERSION}};
  return Failure(done.error().Message() + ". The old version goes on serving.");
}

}  // namespace tierfs
