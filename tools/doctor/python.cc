#include "tools/doctor/python.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "fs/subprocess.h"
#include "fs/units.h"
#include "tiering/base/text.h"
#include "tools/cli/client.h"
#include "tools/cli/run_hooks.h"

namespace tierfs {
namespace {

constexpr std::chrono::seconds kPythonLimit(30);

// What cuda/python/startup/__main__.py prints. Fails with ENOENT if PATH has no Python.
Result<Json> AskPython(const std::string& archive, const std::string& sample) {
  Result<Captured> done = Capture({"python", archive, sample}, STDOUT_FILENO, kPythonLimit);
  if (FailedWith(done, ENOENT))
    done = Capture({"python3", archive, sample}, STDOUT_FILENO, kPythonLimit);
  unlink(sample.c_str());
  TRY(done);
  // The user's own sitecustomize may have printed something before it.
  const std::string_view output = Trim(done->output);
  Json report = Json::parse(output.substr(output.rfind('\n') + 1), nullptr, false);
  if (!report.is_object()) return Refuse("`python` did not run the check");
  return report;
}

std::string TextOf(const Json& report, const std::string& key) {
  return Printable(report.value(key, ""));
}

Finding JudgeHooks(const Json& report) {
  const std::string python =
      fmt::format("{} ({})", TextOf(report, "python"), TextOf(report, "version"));
  const std::string hooks = TextOf(report, "hooks");
  if (hooks.empty()) {
    return {Finding::kWarning, "Python",
            python + " gets no hooks, so its saves are ordinary writes",
            "use Python 3.10 or later, through no wrapper that clears PYTHONPATH"};
  }
  const std::string text = fmt::format("{} gets the hooks from {}", python, TextOf(report, hooks));
  if (!report.contains(hooks + "_error")) return {Finding::kOk, "Python", text};
  return {Finding::kWarning, "Python",
          text + ", but they cannot save directly: " + TextOf(report, hooks + "_error"),
          "install tierfs again"};
}

Finding JudgePackage(const Json& report) {
  if (!report.contains("package")) {
    return {Finding::kAbsent, "package", "that Python cannot `import tierfs`",
            "none is needed, unless your trainer calls tierfs: pip install it there"};
  }
  const std::string version = TextOf(report, "package_version");
  const std::string package =
      fmt::format("{} ({})", TextOf(report, "package"), version.empty() ? "no version" : version);
  const std::string fix = "pip install tierfs " TIERFS_VERSION " into that Python";
  if (report.contains("package_error")) {
    return {Finding::kWarning, "package",
            package + " does not fit the daemon: " + TextOf(report, "package_error"), fix};
  }
  const std::string text = package + " fits the daemon, and saved straight into RAM";
  if (version.empty() || version == TIERFS_VERSION) return {Finding::kOk, "package", text};
  return {Finding::kWarning, "package", text + "; but the programs are " TIERFS_VERSION, fix};
}

}  // namespace

std::vector<Finding> CheckPython(const std::string& folder) {
  const Result<RunHooks> hooks = RunHooks::TurnOn();
  if (!hooks) {
    return {{Finding::kAbsent, "Python", hooks.error().Message(),
             "none is needed for safety; install all of tierfs for faster saves from PyTorch"}};
  }
  const Result<Json> report = AskPython(hooks->archive(), JoinPath(folder, "python.zip"));
  if (FailedWith(report, ENOENT))
    return {{Finding::kAbsent, "Python", "PATH has neither python nor python3"}};
  if (!report) {
    return {{Finding::kWarning, "Python", report.error().Message(),
             "see whether `python -c pass` works"}};
  }
  return {JudgeHooks(*report), JudgePackage(*report)};
}

}  // namespace tierfs
