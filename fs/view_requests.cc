#include "fs/view_requests.h"

#include "fs/replies.h"

namespace tierfs {

void ServeSnapshot(Engine& engine, Client& client) {
  // A successor finds the request again if it has not been answered.
  for (Result<Json> request; (request = client.AwaitRequest());) {
    if (!client.note().contains("view")) {
      const Result<OpenedView> view =
          PathFromJson(request->value("path", Json())).and_then([&](const std::string& path) {
            return engine.OpenView(Layer::kSealed, path);
          });
      if (!view) return static_cast<void>(client.Answer(Failure(view.error().Message())));
      client.Note({{"kind", "snapshot"}, {"view", view->number}, {"path", PathToJson(view->path)}});
    }
    std::ignore = client.Answer({{"path", client.note().at("path")}});
  }
  if (client.note().contains("view")) engine.views().Close(client.note().at("view"));
}

void CloseViewsWithoutClient(Engine& engine, const Items& clients) {
  std::set<uint64_t> wanted;
  for (const auto& [key, client] : clients) wanted.insert(client.note.value("view", UINT64_MAX));
  engine.views().CloseAllBut(wanted);
}

}  // namespace tierfs
