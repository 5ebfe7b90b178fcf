// An engine on which a trainer saves tensors in `job`, with pauses between.
#pragma once

#include "tests/tiering/engine/fixture.h"
#include "tests/tiering/support/views.h"

namespace tierfs {

using samples::Floats;

class PastTest : public EngineTest {
 protected:
  static constexpr const char* kModel = "job/model.safetensors";
  static constexpr const char* kOptimizer = "job/optimizer.safetensors";

  PastTest() { settings_.flush = settings_.idle = std::nullopt; }
  void SetUp() override {
    Remount();
    Must(mount_->MakeFolder("job"));
  }

  void Pause() {
    Pass(4s);
    while (engine().upkeep().Step()) continue;
  }
  void SaveStep(int step, bool has_nan = false, size_t size = 64) {
    Save(kModel, Floats(step, has_nan, size));
    Save(kOptimizer, Floats(step, false, size));
    Pause();
  }
  static std::string MemberAt(int step) { return "job/checkpoint-" + std::to_string(step); }
  void SaveMember(int step, bool has_nan = false, size_t size = 64, int best = 0) {
    Must(mount_->MakeFolder(MemberAt(step)));
    Save(MemberAt(step) + "/model.safetensors", Floats(step, has_nan, size));
    Save(MemberAt(step) + "/trainer_state.json",
         R"({"best_model_checkpoint": ")" + MemberAt(best) + "\"}");
    Pause();
  }
  void RemoveMember(int step) {
    for (const char* name : {"/model.safetensors", "/trainer_state.json"})
      Must(mount_->Unlink(MemberAt(step) + name));
    Must(mount_->RemoveFolder(MemberAt(step)));
  }

  // 0 if there is no such file.
  static int StepIn(const std::string& bytes) {
    return bytes == kAbsent ? 0 : static_cast<uint8_t>(bytes[bytes.find("}}") + 2]);
  }
  using Steps = std::vector<int>;
  Steps StepsOfSet() { return {StepIn(InMount(kModel)), StepIn(InMount(kOptimizer))}; }
  Steps Members(bool on_disk) {
    Steps steps;
    for (int step = 1; step < 50; ++step) {
      const std::string path = MemberAt(step) + "/model.safetensors";
      if (const int found = StepIn(on_disk ? OnDisk(path) : InMount(path))) steps.push_back(found);
    }
    return steps;
  }
  Steps MembersInMount() { return Members(false); }
  Steps MembersOnDisk() { return Members(true); }

  size_t Depth(const std::string& path = "job") { return engine().rewinder().List(path).size(); }
  Result<PastPoint> GoBack(size_t saves, const std::string& path = "job") {
    return engine().rewinder().GoBack(path, saves, [](auto&&...) {});
  }
  Result<PastPoint> GoToLastGood() {
    return engine().rewinder().GoToLastGood("job", [](auto&&...) {});
  }
  OpenedView View(const std::string& path = "job") {
    return Must(engine().OpenView(Layer::kSealed, path));
  }
  FileBytes Read(const OpenedView& view) { return ReadView(engine().views(), view); }
};

}  // namespace tierfs
