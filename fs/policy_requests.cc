#include "fs/policy_requests.h"

#include "fs/ram_place.h"
#include "fs/runs.h"
#include "tiering/base/log.h"

namespace tierfs {
namespace {

Result<std::string> ChangeSettings(Engine& engine, KeptCharter& charter,
                                   const std::function<Status(Settings&)>& change) {
  std::string note;
  const auto change_and_resize = [&](Settings& settings) -> Status {
    const uint64_t ram = settings.ram;
    TRY(KeepingTmpdirRule(settings, [&] { return change(settings); }));
    if (settings.ram <= ram) return {};
    TRY_VALUE(limit, MakeRoomForRamTier(engine, settings.ram));
    settings.ram = std::max(ram, limit.bytes);
    note = limit.note;
    return {};
  };
  TRY(engine.ChangePolicy(change_and_resize));
  charter.Amend([&](Charter& kept) { kept.options.settings = engine.GetSettings(); });
  return note;
}

auto FixedPartOf(const MountOptions& options) {
  const Settings& settings = options.settings;
  return std::tie(settings.read_only, settings.cold, settings.mirror, options.log,
                  options.allow_other, options.sync, options.dirsync, options.follows_symlinks,
                  options.kernel_flags, options.has_keeper);
}

}  // namespace

Result<std::string> AnswerSet(Engine& engine, KeptCharter& charter, const Json& request) {
  const std::vector<std::string> options = request.at("options");
  std::optional<ConfigText> config;
  if (request.contains("config")) {
    const Json& file = request.at("config");
    TRY_VALUE(folder, PathFromJson(file.value("folder", PathToJson("/"))));
    config = {file.at("name"), folder, file.at("text"), file.value("is_private", false)};
  }
  TRY_VALUE(note, ChangeSettings(engine, charter, [&](Settings& settings) {
              return ApplyPolicyOptions(options, config, settings);
            }));
  for (const std::string& option : options) LogInfo("set " + Printable(option));
  return note;
}

Result<bool> TakeOptions(Engine& engine, KeptCharter& charter, const MountOptions& wanted) {
  const MountOptions own = charter.Get().options;
  if (wanted.foreground || FixedPartOf(wanted) != FixedPartOf(own)) return false;
  TRY(ChangeSettings(engine, charter, [&](Settings& settings) {
    const uint64_t ram = wanted.ram.value_or(settings.ram);
    settings.SetPolicy(wanted.settings);
    settings.ram = ram;
    return Status();
  }));
  engine.Hurry();  // As after any recovery.
  return true;
}

}  // namespace tierfs
