// One client's direct saves. It reserves a slot, fills it, offers it, renames the offer over a path
// through the mount, and finishes. Registering a slot with CUDA costs over ten copies, so the
// client gets the same few again; no other client ever gets them.
#pragma once

#include "tiering/model/model.h"

namespace tierfs {

struct Reservation {
  // Either a slot,
  uint32_t number = 0;
  uint64_t capacity = 0;
  Fd file;
  // or the slots that the client must unmap and Release() before it asks again.
  std::vector<uint32_t> to_release;
};

// For one thread. Call it with no lock held.
class DirectSaver {
 public:
  static constexpr size_t kMostReserved = 64;

  explicit DirectSaver(Core& core) : core_(core) {}
  // What was not renamed leaves nothing.
  ~DirectSaver();

  // Says that the client finishes its saves by other means if the daemon dies. `owner` is not 0.
  void set_owner(uint32_t owner) { owner_ = owner; }

  // Opens a save that stands in for a program's own writing of a file, before its size is known. If
  // the client goes away, that counts as the death of a writer. `in_place` says that the program
  // would have truncated the file. It is refused if the file is open, since whoever has it would
  // not see one that is renamed over it. Returns a number for Reserve(), or else for Withdraw().
  Result<uint32_t> Announce(const std::string& folder, const std::string& name, bool in_place);
  void Withdraw(uint32_t announcement);

  // `replaces` is the st_ino of the file that the save is to replace, or 0. `path` is the
  // folder that it is for; without it, no job is sealed meanwhile. Fails with ENOSPC if RAM has no
  // room.
  Result<Reservation> Reserve(uint64_t size, uint64_t replaces,
                              const std::optional<std::string>& path = {},
                              uint32_t announcement = 0);
  // Returns the name to rename.
  Result<std::string> MakeOffer(uint32_t number, uint32_t crc, uint32_t mode);
  // Ends a reservation. One that was not renamed is a failed save, unless the client says that it
  // `goes_on` to write the file another way.
  Status Finish(uint32_t number, bool goes_on = false);

  // Adds one spare slot, if RAM is plentiful and the client's own would not do for saving files of
  // the `expected` sizes, or without any, those that it has lately saved. Otherwise the number is
  // 0, and those saves no longer count as late.
  Result<Reservation> Prepare(std::multiset<uint64_t> expected);

  Status Release(uint32_t number);
  // The spare slots that the client should release, because saving has ended or RAM is short.
  std::vector<uint32_t> Unwanted();

 private:
  struct OpenSave {
    Destinations::iterator entry;  // Among the model's reservations.
    bool stands_in = false;
    bool in_place = false;
    std::shared_ptr<Slip> slip = std::make_shared<Slip>();
  };

  struct Lent {
    std::shared_ptr<DirectSlot> slot;
    Instant last_use;
    std::optional<OpenSave> reservation;
    uint64_t size = 0;
    std::string offered_as;
    bool may_recur = false;  // It has taken a large save since Prepare() last had nothing to do.

    bool IsSpare() const { return !reservation && !slot->InUse(); }
  };

  Result<Lent*> FindReserved(uint32_t number);
  Lent* Recycle(Model& model, uint64_t size, uint64_t replaces, uint64_t largest);
  Lent* BestSpare(uint64_t size, uint64_t largest);
  bool DropCopiesIn(Model& model, const DirectSlot& slot);
  void DropFallback(Model& model, Node& node);
  Result<Lent*> Allocate(ModelLock& lock, uint64_t size);
  Result<Reservation> Choose(ModelLock& lock, uint64_t size, uint64_t replaces, Lent*& chosen);
  std::vector<uint32_t> Spares(Model& model, const std::function<bool(const Lent&)>& among);
  std::vector<uint64_t> UnmetSizes(Model& model, std::multiset<uint64_t> sizes);
  Result<Reservation> HandOver(const DirectSlot& slot);
  Status CheckNotTooMany() const;
  OpenSave Open(Model& model, Node* folder, uint64_t replaces, std::string_view name = {});
  void Close(Model& model, const OpenSave& save, bool is_lost);
  void End(Model& model, Lent& lent, bool goes_on);

  static inline std::atomic<uint32_t> last_id_ = 0;

  Core& core_;
  const uint32_t id_ = ++last_id_;
  std::map<uint32_t, Lent> lent_;
  std::map<uint32_t, OpenSave> announced_;
  uint32_t last_announcement_ = 0;
  uint32_t owner_ = 0;
  bool has_run_short_ = false;
};

}  // namespace tierfs
