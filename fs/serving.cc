#include "fs/serving.h"

#include <fmt/core.h>

#include "fs/control_server.h"
#include "fs/ending.h"
#include "fs/exit_code.h"
#include "fs/growing_files.h"
#include "fs/keeper/waiter.h"
#include "fs/memory_watch.h"
#include "fs/shedding.h"
#include "fs/umount_hooks.h"
#include "fs/view_requests.h"
#include "fs/workers.h"
#include "tiering/base/log.h"

namespace tierfs {
namespace {

Status LogEnd(const Engine& engine, const Result<FlushReport>& outcome) {
  if (!HasReachedMainDisk(outcome)) {
    const std::string message = fmt::format(
        "{}. The RAM tier is left in {}: mount the directory again, before a reboot, to recover "
        "it.",
        outcome ? *outcome->main_failure : outcome.error().Message(), Printable(engine.ram_path()));
    LogError(message);
    return Refuse(message);
  }
  for (const auto* files : {&outcome->left, &outcome->held_back}) {
    for (const auto& [path, reason] : *files)
      LogWarning(fmt::format("not flushed: {}: {}", Printable(path), reason));
  }
  if (outcome->mirror_failure) LogWarning(*outcome->mirror_failure);
  LogInfo("unmounted");
  return {};
}

}  // namespace

Status StartLog(const MountOptions& options) {
  if (options.foreground) LogToStderr();
  if (!options.log.empty()) return LogToFile(options.log);
  if (!options.foreground) LogToSyslog();
  return {};
}

Status Serve(Station station, const Fd& signals, const std::function<void()>& on_serving) {
  Engine& engine = station.engine;
  KeeperLink& link = station.link;
  std::unique_ptr<Session>& session = station.session;
  std::optional<UtabEntry> utab;
  if (station.charter.options.in_utab && session->IsAttached()) utab.emplace(session->mount());
  const auto releases = std::make_shared<ReleaseQueue>();
  engine.WatchReleases([releases](bool will_wait) { return releases->MayHaveAny(will_wait); });
  KeptCharter charter(link, station.charter);
  Items clients = link.AllWith(kClientItems);
  Marks marks(engine, clients);
  Runs runs(engine, marks, charter, clients);
  GrowingFiles growing(engine, *session);
  session->CallBeforeOpen([&](NodeId node) { growing.CatchUp(node); });
  if (station.charter.end == Charter::kBySignal) engine.RefuseChanges();
  Workers workers(session->served(), station.lanes, marks, *releases);
  engine.EndTakeOver();
  link.AnnounceServing();
  Upgrades upgrades(engine, link, session->mount(), [&] {
    workers.Stop();
    engine.PostStanding();
    if (station.is_awaited) BecomeWaiter(link.Get(kProgramItem).file);
    _exit(kExitOk);
  });
  std::jthread shedding = StartShedding(engine, *session);
  std::jthread memory_watch = StartMemoryWatch(engine);
  OnFlushRunner::EndInherited(link);
  CloseViewsWithoutClient(engine, clients);
  OnFlushRunner on_flush(engine, link, upgrades, session->mount(), station.charter.options.umask);
  std::jthread upkeep([&](const std::stop_token& stop) { engine.upkeep().Run(stop); });
  ControlServer control({engine, link, charter, runs, marks, upgrades, on_flush}, *session,
                        std::move(station.listener), std::move(clients));
  std::thread schedule(&Engine::RunSchedule, &engine);
  std::vector<std::jthread> tiers;
  for (const auto& loop : engine.tiers().Loops()) tiers.emplace_back(loop);
  LogInfo("serving " + Printable(session->mount().point));
  on_serving();

  const bool unmounted = station.charter.end != Charter::kBySignal &&
                         AwaitEnd(engine, *session, workers, runs, on_flush, signals);
  const auto no_upgrade = upgrades.PutOff();
  charter.Amend(
      [&](Charter& kept) { kept.end = unmounted ? Charter::kUnmounted : Charter::kBySignal; });
  growing.Stop();
  on_flush.Stop();
  upkeep = std::jthread();
  shedding = std::jthread();
  if (unmounted) {
    control.LeaveSession();
    workers.Stop();
  } else {
    // The mount stays until the flush is done. A program that wrote to the bare directory before
    // that would be in conflict with it.
    LogInfo("stopping on a signal");
    engine.RefuseChanges();
  }
  memory_watch = std::jthread();
  engine.tiers().Stop();
  engine.StopSchedule();
  schedule.join();
  const Result<FlushReport> outcome = engine.End(unmounted);
  if (const Json command = on_flush.Report();
      command.is_object() && !command["behind_seconds"].is_null())
    LogWarning("on_flush has not run on the last flush; `tierfs unmount` would have waited for it");
  control.LeaveSession();
  workers.Stop();
  link.End();
  session.reset();
  utab.reset();
  control.AnnounceEnd(outcome);
  return LogEnd(engine, outcome);
}

}  // namespace tierfs
