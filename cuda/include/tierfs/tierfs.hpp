// libtierfs for C++11 and later. tierfs.h describes each call; here a failure throws.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "tierfs.h"

namespace tierfs {

class Exception : public std::runtime_error {
 public:
  explicit Exception(int code) : std::runtime_error(tierfs_error()), code_(code) {}
  int code() const { return code_; }  // An errno value.

  static void Check(int code) {
    if (code != 0) throw Exception(code);
  }

 private:
  int code_;
};

// Destroying one that was started waits for it, but only Wait() reports a failure.
class Save {
 public:
  Save(const std::string& path, tierfs_format format) {
    tierfs_save* created = nullptr;
    Exception::Check(tierfs_save_create(path.c_str(), format, &created));
    save_.reset(created);
  }

  void Add(const std::string& name, const void* data, size_t size) {
    Exception::Check(tierfs_save_add(save_.get(), name.c_str(), data, size));
  }
  void AddTensor(const std::string& name, const void* data, size_t size, const std::string& dtype,
                 const std::vector<uint64_t>& shape) {
    Exception::Check(tierfs_save_add_tensor(save_.get(), name.c_str(), data, size, dtype.c_str(),
                                            shape.data(), shape.size()));
  }
  void SetMetadata(const std::string& key, const std::string& value) {
    Exception::Check(tierfs_save_set_metadata(save_.get(), key.c_str(), value.c_str()));
  }
  void SetStream(int device, void* stream) {
    Exception::Check(tierfs_save_set_stream(save_.get(), device, stream));
  }
  size_t SnapshotSize(int device) {
    size_t size = 0;
    Exception::Check(tierfs_save_snapshot_size(save_.get(), device, &size));
    return size;
  }
  void SetSnapshot(int device, void* memory, size_t size, void* side_stream) {
    Exception::Check(tierfs_save_set_snapshot(save_.get(), device, memory, size, side_stream));
  }

  uint64_t Offset(size_t index) {
    uint64_t offset = 0;
    Exception::Check(tierfs_save_offset(save_.get(), index, &offset));
    return offset;
  }
  void StandIn(bool in_place) {
    Exception::Check(tierfs_save_stand_in(save_.get(), in_place ? 1 : 0));
  }

  void Start() { Exception::Check(tierfs_save_start(save_.get())); }
  void Wait() { Exception::Check(tierfs_save_wait(save_.get())); }
  const char* warning() const { return tierfs_save_warning(save_.get()); }

 private:
  std::unique_ptr<tierfs_save, void (*)(tierfs_save*)> save_{nullptr, tierfs_save_free};
};

// A mark. Destroying it before Finish(), as an exception does, holds the save back.
class Saving {
 public:
  Saving() { Begin(nullptr); }
  explicit Saving(const std::string& path) { Begin(path.c_str()); }

  void Finish() { Exception::Check(tierfs_saving_finish(saving_.get())); }
  const char* warning() const { return tierfs_saving_warning(saving_.get()); }

 private:
  void Begin(const char* path) {
    tierfs_saving* begun = nullptr;
    Exception::Check(tierfs_saving_begin(path, &begun));
    saving_.reset(begun);
  }

  std::unique_ptr<tierfs_saving, void (*)(tierfs_saving*)> saving_{nullptr, tierfs_saving_free};
};

class Load {
 public:
  explicit Load(const std::string& path) {
    tierfs_load* opened = nullptr;
    Exception::Check(tierfs_load_open(path.c_str(), &opened));
    load_.reset(opened);
  }

  uint64_t size() const { return tierfs_load_size(load_.get()); }
  bool is_direct() const { return tierfs_load_is_direct(load_.get()) != 0; }
  void Read(uint64_t offset, void* data, size_t size, void* stream = nullptr) {
    Exception::Check(tierfs_load_read(load_.get(), offset, data, size, stream));
  }

 private:
  std::unique_ptr<tierfs_load, void (*)(tierfs_load*)> load_{nullptr, tierfs_load_close};
};

// Returns the warning, or null.
inline const char* Flush(const std::string& path) {
  const char* warning = nullptr;
  Exception::Check(tierfs_flush(path.c_str(), &warning));
  return warning;
}

}  // namespace tierfs
