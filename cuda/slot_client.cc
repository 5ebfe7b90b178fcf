#include "cuda/slot_client.h"

#include <cstring>

#include <sys/statfs.h>

#include <nlohmann/json.hpp>

#include "cuda/process.h"
#include "tiering/base/text.h"

namespace tierfs::direct {
namespace {

constexpr int kFuseMagic = 0x65735546;  // As statfs(2) lists it.
constexpr int kMillisecondsBetweenLooks = 125;
constexpr int kLooksBetweenVisits = 16;
constexpr int kMostDaemons = 8;  // That one step of a save is tried with.

template <typename Work>
std::invoke_result_t<Work, SlotClient&> WithClient(const Target& target, Work work) {
  // A try may meet the connection to an earlier daemon.
  for (int attempt = 1;; ++attempt) {
    TRY_VALUE(client, SlotClient::Of(target.folder, target.device));
    auto outcome = work(*client);
    if (!FailedWith(outcome, ENOTCONN) || attempt == kMostDaemons) return outcome;
  }
}

}  // namespace

// The mount table is slow to read, so it comes last.
bool IsOnMount(const Fd& folder, dev_t device) {
  {
    Process& process = ThisProcess();
    const std::lock_guard lock(process.mutex);
    if (process.clients.contains(device)) return true;
  }
  struct statfs filesystem {};
  return fstatfs(folder.get(), &filesystem) == 0 && filesystem.f_type == kFuseMagic &&
         FindMountOf(folder).value_or(std::nullopt);
}

Result<std::unique_ptr<Announced>> Announced::For(const Target& target, bool in_place) {
  return WithClient(target, [&](SlotClient& client) { return client.Announce(target, in_place); });
}

Announced::~Announced() {
  const std::lock_guard lock(client_->mutex_);
  --client_->reserved_;
  if (number_ != 0)
    std::ignore =
        client_->AskAboutSave({{"command", "withdraw"}, {"announcement", number_}}, folder_);
}

Result<std::unique_ptr<Reserved>> Reserved::For(const Target& target, uint64_t size,
                                                Announced* announced) {
  const auto reserve = [&](SlotClient& client) { return client.Reserve(size, target, announced); };
  return announced != nullptr ? reserve(*announced->client_) : WithClient(target, reserve);
}

Reserved::~Reserved() {
  slot_.reset();
  try {
    client_->Finish(number_, goes_on_, folder_);
  } catch (const std::exception&) {
    return;  // The daemon ends the save when the connection closes.
  }
}

// Fails with ENOTCONN if the daemon that gave the slot is gone.
Status Reserved::Offer(const Target& target, uint32_t crc) {
  std::unique_lock lock(client_->mutex_);
  TRY_VALUE(offer,
            client_->Ask(
                {{"command", "offer"}, {"slot", number_}, {"crc32", crc}, {"mode", target.mode}}));
  lock.unlock();
  Status renamed = target.ReplaceWith(offer.at("name"));
  if (!FailedWith(renamed, ENOENT)) return renamed;
  lock.lock();
  TRY(client_->Release(Json::array()));  // Its successor knows of no offer.
  return renamed;
}

Status Reserved::Commit(const Target& target, uint32_t crc) {
  Status committed = Offer(target, crc);
  for (int attempt = 1; FailedWith(committed, ENOTCONN) && attempt < kMostDaemons; ++attempt) {
    TRY_VALUE(again, For(target, size_, nullptr));
    again->goes_on_ = true;  // This reservation still speaks for the save.
    again->slot().Populate();
    std::memcpy(again->slot().bytes().data(), slot_->bytes().data(), size_);
    committed = again->Offer(target, crc);
  }
  goes_on_ = goes_on_ || committed;
  return committed;
}

Result<std::shared_ptr<SlotClient>> SlotClient::Of(const Fd& folder, dev_t device) {
  Process& process = ThisProcess();
  std::unique_lock lock(process.mutex);
  if (const auto known = process.clients.find(device); known != process.clients.end())
    return known->second;
  // With the lock held, so that no child is forked with a socket that it does not know of.
  TRY_VALUE(found, FindMountOf(folder));
  if (!found) return Refuse(kOffMount);
  TRY_VALUE(connection, Connect(found->mount));
  auto client = std::make_shared<SlotClient>(found->mount, std::move(connection));
  std::thread([client] { client->Watch(); }).detach();
  return process.clients[device] = client;
}

void SlotClient::ReleaseAll() {
  Process& process = ThisProcess();
  std::unique_lock process_lock(process.mutex);
  const auto clients = process.clients;
  process_lock.unlock();
  for (const auto& [device, client] : clients) {
    const std::lock_guard lock(client->mutex_);
    if (client->reserved_ > 0) continue;  // Another thread has just started a save.
    Json numbers = Json::array();
    for (const auto& [number, slot] : client->slots_) numbers.push_back(number);
    if (!numbers.empty()) std::ignore = client->Release(numbers);  // Hanging up does it too.
    client->HangUp();
  }
}

void SlotClient::Expect(std::vector<uint64_t> sizes) {
  const std::lock_guard lock(mutex_);
  expected_ = std::move(sizes);
  is_prepared_ = false;
}

// The caller of this and the next six holds the mutex.
Result<Json> SlotClient::Ask(const Json& request) {
  Result<Json> reply = Call(connection_, request);
  if (FailedWith(reply, ENOTCONN)) HangUp();
  return reply;
}

Result<Json> SlotClient::Release(const Json& numbers) {
  for (const uint32_t number : numbers) slots_.erase(number);
  return Ask({{"command", "release"}, {"slots", numbers}});
}

// Maps the slot that came with the last answer, unless it is mapped already.
Status SlotClient::Receive(uint32_t number) {
  const std::vector<Fd> files = connection_.TakeFiles();
  if (slots_.contains(number)) return {};
  if (files.empty()) return Fail(EMFILE, "receive a slot");
  TRY_VALUE(slot, MappedSlot::ForSaving(files.front()));
  slots_[number] = std::move(slot);
  return {};
}

// For a request after which the save is not lost even if the daemon is. Its successor holds the
// save open, until it is told.
Result<Json> SlotClient::AskAboutSave(const Json& request, const Json& folder) {
  Result<Json> reply = Ask(request);
  if (!FailedWith(reply, ENOTCONN)) return reply;
  Json settle = {{"command", "settle"}};
  if (!folder.is_null()) settle["folder"] = folder;
  if (Result<Connection> successor = Connect(mount_)) std::ignore = Call(*successor, settle);
  return reply;
}

void SlotClient::GiveBackUnwanted() {
  for (Json unwanted = Json::array();;) {
    const Result<Json> reply = Release(unwanted);
    if (!reply || (unwanted = reply->at("release")).empty()) return;
  }
}

// Once a checkpoint seems complete. It is not pinned yet, since that would hold up the GPU's calls.
std::weak_ptr<MappedSlot> SlotClient::PrepareOne() {
  if (std::exchange(has_saved_lately_, false) || reserved_ > 0 || is_prepared_) return {};
  // An older daemon does not know the command.
  if (const Result<Json> reply = Ask({{"command", "prepare"}, {"sizes", expected_}});
      reply && reply->contains("slot")) {
    const uint32_t number = reply->at("slot");
    if (Receive(number)) return slots_[number];
    std::ignore = Release(Json::array({number}));
  }
  is_prepared_ = true;
  expected_.clear();
  return {};
}

void SlotClient::HangUp() {
  slots_.clear();
  shutdown(connection_.fd(), SHUT_RDWR);
  Process& process = ThisProcess();
  const std::lock_guard lock(process.mutex);
  std::erase_if(process.clients, [&](const auto& known) { return known.second.get() == this; });
}

// From the top of the filesystem. The mount table is slow to read, and only a bind mount needs it.
std::optional<std::string> SlotClient::Locate(const Fd& folder) const {
  if (const std::string path = PathOf(folder); IsWithin(path, mount_.point))
    return PathFromTop(mount_, path);
  const std::optional<Whereabouts> found = FindMountOf(folder).value_or(std::nullopt);
  return found ? std::optional(found->path) : std::nullopt;
}

Result<std::unique_ptr<Announced>> SlotClient::Announce(const Target& target, bool in_place) {
  const std::optional<std::string> folder = Locate(target.folder);
  if (!folder) return Refuse(kOffMount);
  const std::lock_guard lock(mutex_);
  const Json request = {{"command", "announce"},
                        {"folder", PathToJson(*folder)},
                        {"name", PathToJson(target.name)},
                        {"in_place", in_place},
                        {"settles", true}};
  TRY_VALUE(reply, AskAboutSave(request, request.at("folder")));
  std::unique_ptr<Announced> announced(
      new Announced(shared_from_this(), reply.at("announcement"), request.at("folder")));
  ++reserved_;
  return announced;
}

Result<std::unique_ptr<Reserved>> SlotClient::Reserve(uint64_t size, const Target& target,
                                                      Announced* announced) {
  Json request = {
      {"command", "reserve"}, {"size", size}, {"replaces", target.replaces}, {"settles", true}};
  if (const auto path = Locate(target.folder)) request["folder"] = PathToJson(*path);
  if (announced != nullptr) request["announcement"] = announced->number_;
  const Json folder = request.value("folder", Json());
  std::unique_ptr<Reserved> reserved;  // Its destructor needs the mutex.
  const std::lock_guard lock(mutex_);
  for (;;) {
    TRY_VALUE(reply, announced != nullptr ? Ask(request) : AskAboutSave(request, folder));
    if (reply.contains("release")) {
      TRY(Release(reply.at("release")));
      continue;
    }
    const uint32_t number = reply.at("slot");
    reserved.reset(new Reserved(shared_from_this(), number, size, folder));
    ++reserved_;
    if (announced != nullptr) announced->number_ = 0;
    TRY(Receive(number));
    reserved->slot_ = slots_[number];
    if (reserved->slot_->bytes().size() < size)
      return Refuse("the daemon gave a slot that is too small");
    reserved->goes_on_ = announced != nullptr;
    return reserved;
  }
}

void SlotClient::Finish(uint32_t number, bool goes_on, const Json& folder) {
  const std::lock_guard lock(mutex_);
  --reserved_;
  has_saved_lately_ = true;
  is_prepared_ = false;
  const Json request = {{"command", "finish"}, {"slot", number}, {"goes_on", goes_on}};
  std::ignore = goes_on ? AskAboutSave(request, folder) : Ask(request);
}

// Pinned memory is freed only when this process lets go of it, even after an unmount.
void SlotClient::Watch() {
  for (int looks = 1;; looks = (looks + 1) % kLooksBetweenVisits) {
    bool wanted = !HasHungUp(connection_, kMillisecondsBetweenLooks);
    std::weak_ptr<MappedSlot> fresh;
    {
      const std::lock_guard lock(mutex_);
      wanted = wanted && (looks != 0 || reserved_ > 0 || !is_prepared_ || !slots_.empty());
      try {
        if (wanted && looks == 0) GiveBackUnwanted();
        if (wanted) fresh = PrepareOne();
      } catch (const std::exception&) {
        wanted = false;
      }
      if (!wanted) return HangUp();
    }
    // On this thread alone, to leave the trainer its cores. The slot may be given back meanwhile.
    while (const std::shared_ptr<MappedSlot> slot = fresh.lock()) {
      if (!slot->PopulateSome()) break;
    }
  }
}

}  // namespace tierfs::direct
