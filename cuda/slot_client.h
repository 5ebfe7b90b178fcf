// This process's connection to one mount, and the slots that it has from there.
#pragma once

#include "cuda/daemon_link.h"
#include "cuda/mapped_slot.h"
#include "cuda/target.h"

namespace tierfs::direct {

class SlotClient;

// A slot to fill. Unless it is committed, it leaves nothing.
class Reserved {
 public:
  // A failure says why the save has to be written as an ordinary file.
  static Result<std::unique_ptr<Reserved>> For(const Target& target, uint64_t size);
  ~Reserved();
  Reserved(const Reserved&) = delete;
  Reserved& operator=(const Reserved&) = delete;

  MappedSlot& slot() const { return *slot_; }
  Status Commit(const Target& target, uint32_t crc);

 private:
  friend class SlotClient;
  Reserved(std::shared_ptr<SlotClient> client, uint32_t number)
      : client_(std::move(client)), number_(number) {}

  const std::shared_ptr<SlotClient> client_;
  const uint32_t number_;
  std::shared_ptr<MappedSlot> slot_;
};

// Thread-safe.
class SlotClient : public std::enable_shared_from_this<SlotClient> {
 public:
  SlotClient(Mount mount, Connection connection)
      : mount_(std::move(mount)), connection_(std::move(connection)) {}

  // Connects if need be, and then starts a thread that gives back what the daemon asks for.
  static Result<std::shared_ptr<SlotClient>> Of(const Fd& folder, dev_t device);
  // Gives back all spare slots of all mounts.
  static void ReleaseAll();

  int socket() const { return connection_.fd(); }

 private:
  friend class Reserved;

  Result<std::unique_ptr<Reserved>> Reserve(uint64_t size, const Target& target);
  std::optional<std::string> Locate(const Fd& folder) const;
  Result<Json> Ask(const Json& request);
  void Finish(uint32_t number);
  Result<Json> Release(const Json& numbers);
  void Watch();
  void HangUp();

  const Mount mount_;
  std::mutex mutex_;  // Guards all below.
  Connection connection_;
  std::map<uint32_t, std::shared_ptr<MappedSlot>> slots_;
  int reserved_ = 0;
};

}  // namespace tierfs::direct
