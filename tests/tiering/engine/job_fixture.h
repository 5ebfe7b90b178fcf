// An engine on which trainers save sets of files.
#pragma once

#include "tests/tiering/engine/fixture.h"

namespace tierfs {

class JobTest : public EngineTest {
 protected:
  JobTest() { settings_.flush = 10s; }

  static Strings Set(int step) { return {Checkpoint(step), Checkpoint(step)}; }
  void SaveSet(const std::string& folder, int step) {
    for (const char* name : {"model.pt", "optimizer.pt"})
      Save(JoinPath(folder, name), Checkpoint(step));
  }
  void SaveInNewFolder(const std::string& folder, int step) {
    Must(mount_->MakeFolder(folder));
    SaveSet(folder, step);
  }
  void RemoveSet(const std::string& folder) {
    for (const char* name : {"model.pt", "optimizer.pt"})
      Must(mount_->Unlink(JoinPath(folder, name)));
    Must(mount_->RemoveFolder(folder));
  }
  void StartJobs(const Strings& folders) {
    for (const std::string& folder : folders) SaveInNewFolder(folder, 0);
    FlushNow();
  }
  void DieWriting(const std::string& path, const std::string& written = "half") {
    mount_->Release(DieWithoutRelease(path, written));
  }
  Handle* DieWithoutRelease(const std::string& path, const std::string& written) {
    Handle* save = Begin(path, written);
    Must(CloseOne<Closing::kDied>(save));
    return save;
  }
  JobStatus StatusOfJob(const std::string& path) {
    const std::vector<JobStatus> jobs = status().jobs;
    return jobs.at(std::ranges::find(jobs, path, &JobStatus::path) - jobs.begin());
  }
};

}  // namespace tierfs
