// Read-only views, each of a picture. They lie beside the tree: a view's files have ids of their
// own, which say all that is needed to serve them, so it keeps no count of lookups or handles.
#pragma once

#include <set>

#include "tiering/disk/still_disk.h"
#include "tiering/journal/album.h"

namespace tierfs {

// Thread-safe. Call it without the model's lock.
class Views {
 public:
  static constexpr size_t kMostFiles = 100'000;  // In one view.
  static constexpr size_t kMostOpen = 32;

  Views(const Album& album, StillDisk& disk) : album_(album), disk_(disk) {}

  static bool Has(NodeId id) { return (id >> 62) == 1; }
  // A lookup of this name finds the view in any folder, and no listing shows it.
  static std::string NameOfView(uint64_t view);
  static std::optional<uint64_t> ViewNamed(std::string_view name);

  // The picture has each folder above its files, up to "". Returns the view's number.
  Result<uint64_t> Open(const StillDisk::Halt& halt, Picture picture);
  void Close(uint64_t view);
  void CloseAllBut(const std::set<uint64_t>& wanted);
  // Goes on with the last daemon's.
  void Inherit(const Album::LoadVersion& load);
  // No successor may take over a view that has lost a file, since it would not know.
  void NoteLost(NodeId id);
  // Moves what views hold in RAM to the disk.
  Status Evacuate(std::atomic<uint64_t>& written_bytes);

  // These fail with ESTALE once the view is closed. An id is its file's st_ino.
  Result<Stat> Top(uint64_t view);
  Result<Stat> Lookup(NodeId folder, std::string_view name);
  Result<Stat> GetStat(NodeId id);
  Result<std::string> ReadLink(NodeId id);
  // Calls `take` for each name from the `first` on, until it returns false.
  Status List(NodeId folder, size_t first,
              const std::function<bool(const std::string& name, const Stat&)>& take);
  Result<std::string> Read(NodeId id, uint64_t offset, size_t length);

 private:
  struct View;
  struct Found;

  Result<Found> Find(NodeId id);
  void Enter(const StillDisk::Halt& halt, PastSave stored, bool is_inherited);

  const Album& album_;
  StillDisk& disk_;
  std::mutex changing_;  // For closing or evacuating a view. It comes before the disk's lock.
  std::mutex mutex_;     // Guards the next two.
  std::set<uint64_t> spoiled_;
  std::map<uint64_t, std::shared_ptr<const View>> open_;
};

}  // namespace tierfs
