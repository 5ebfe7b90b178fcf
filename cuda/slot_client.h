// This process's connection to one mount, and the slots that it has from there.
#pragma once

#include "cuda/daemon_link.h"
#include "cuda/mapped_slot.h"
#include "cuda/target.h"

namespace tierfs::direct {

class SlotClient;

// The daemon's word that a save is open, until a reservation takes that over.
class Announced {
 public:
  static Result<std::unique_ptr<Announced>> For(const Target& target, bool in_place);
  ~Announced();
  Announced(const Announced&) = delete;
  Announced& operator=(const Announced&) = delete;

 private:
  friend class Reserved;
  friend class SlotClient;
  Announced(std::shared_ptr<SlotClient> client, uint32_t number, Json folder)
      : client_(std::move(client)), number_(number), folder_(std::move(folder)) {}

  const std::shared_ptr<SlotClient> client_;
  uint32_t number_;  // 0 once it has been taken over.
  const Json folder_;
};

// A slot to fill. Unless it is committed, it leaves nothing.
class Reserved {
 public:
  // A failure says why the save has to be written as an ordinary file.
  static Result<std::unique_ptr<Reserved>> For(const Target& target, uint64_t size,
                                               Announced* announced);
  ~Reserved();
  Reserved(const Reserved&) = delete;
  Reserved& operator=(const Reserved&) = delete;

  MappedSlot& slot() const { return *slot_; }
  // If the daemon has been restarted meanwhile, it copies the bytes to a slot of the new one.
  Status Commit(const Target& target, uint32_t crc);

 private:
  friend class SlotClient;
  Reserved(std::shared_ptr<SlotClient> client, uint32_t number, uint64_t size, Json folder)
      : client_(std::move(client)), number_(number), size_(size), folder_(std::move(folder)) {}

  Status Offer(const Target& target, uint32_t crc);

  const std::shared_ptr<SlotClient> client_;
  const uint32_t number_;
  const uint64_t size_;
  const Json folder_;  // As the daemon was told it, or null.
  std::shared_ptr<MappedSlot> slot_;
  bool goes_on_ = true;  // Unless this is set, the save has failed if it is not committed.
};

bool IsOnMount(const Fd& folder, dev_t device);

// Thread-safe.
class SlotClient : public std::enable_shared_from_this<SlotClient> {
 public:
  SlotClient(Mount mount, Connection connection)
      : mount_(std::move(mount)), connection_(std::move(connection)) {}

  // Connects if need be, and then starts a thread that gives back what the daemon asks for, and
  // gets slots ready for the next save.
  static Result<std::shared_ptr<SlotClient>> Of(const Fd& folder, dev_t device);
  // Gives back all spare slots of all mounts.
  static void ReleaseAll();

  // As tierfs_expect().
  void Expect(std::vector<uint64_t> sizes);

  int socket() const { return connection_.fd(); }

 private:
  friend class Announced;
  friend class Reserved;

  Result<std::unique_ptr<Announced>> Announce(const Target& target, bool in_place);
  Result<std::unique_ptr<Reserved>> Reserve(uint64_t size, const Target& target,
                                            Announced* announced);
  std::optional<std::string> Locate(const Fd& folder) const;
  Result<Json> Ask(const Json& request);
  Result<Json> AskAboutSave(const Json& request, const Json& folder);
  Status Receive(uint32_t number);
  void Finish(uint32_t number, bool goes_on, const Json& folder);
  Result<Json> Release(const Json& numbers);
  void Watch();
  void GiveBackUnwanted();
  std::weak_ptr<MappedSlot> PrepareOne();
  void HangUp();

  const Mount mount_;
  std::mutex mutex_;  // Guards all below.
  Connection connection_;
  std::map<uint32_t, std::shared_ptr<MappedSlot>> slots_;
  int reserved_ = 0;               // Or announced.
  bool has_saved_lately_ = false;  // Since the thread last looked.
  bool is_prepared_ = true;        // The daemon has no further slot to add for the next save.
  std::vector<uint64_t> expected_;
};

}  // namespace tierfs::direct
