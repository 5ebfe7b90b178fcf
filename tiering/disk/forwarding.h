// Bases for a disk or a file that wraps another: a call that is not overridden is passed on.
#pragma once

#include "tiering/disk/disk.h"

namespace tierfs {

class ForwardingFile : public DiskFile {
 public:
  Result<size_t> Read(uint64_t offset, std::span<char> out) override {
    return inner_->Read(offset, out);
  }
  Status Write(uint64_t offset, std::string_view bytes) override {
    return inner_->Write(offset, bytes);
  }
  Status Append(std::string_view bytes) override { return inner_->Append(bytes); }
  Status Resize(uint64_t size) override { return inner_->Resize(size); }
  Status Allocate(int mode, uint64_t offset, uint64_t length) override {
    return inner_->Allocate(mode, offset, length);
  }
  Result<uint64_t> Seek(uint64_t offset, int whence) override {
    return inner_->Seek(offset, whence);
  }
  Result<Stat> GetStat() override { return inner_->GetStat(); }
  Status Sync() override { return inner_->Sync(); }
  Status SyncData() override { return inner_->SyncData(); }
  void DropCache(uint64_t offset, uint64_t length) override { inner_->DropCache(offset, length); }
  int descriptor() const override { return inner_->descriptor(); }

 protected:
  explicit ForwardingFile(std::shared_ptr<DiskFile> inner) : inner_(std::move(inner)) {}

  DiskFile& inner() const { return *inner_; }

 private:
  const std::shared_ptr<DiskFile> inner_;
};

class ForwardingDisk : public Disk {
 public:
  Status Probe(const std::string& folder) override { return inner_.Probe(folder); }
  const DiskTraits& traits() const override { return inner_.traits(); }
  Result<Space> GetSpace() override { return inner_.GetSpace(); }
  Result<Stat> GetStat(const std::string& path) override { return inner_.GetStat(path); }
  Result<std::vector<DirEntry>> List(const std::string& path) override { return inner_.List(path); }
  Result<std::string> ReadLink(const std::string& path) override { return inner_.ReadLink(path); }
  Result<Xattrs> ReadXattrs(const std::string& path) override { return inner_.ReadXattrs(path); }
  Result<std::shared_ptr<DiskFile>> Open(const std::string& path, OpenMode mode) override {
    return inner_.Open(path, mode);
  }
  Result<Stat> WriteFile(const std::string& path, const Image& image, const Metadata& metadata,
                         const OnWritten& on_written) override {
    return inner_.WriteFile(path, image, metadata, on_written);
  }
  Status MakeNode(const std::string& path, mode_t mode, dev_t device,
                  const std::string& target) override {
    return inner_.MakeNode(path, mode, device, target);
  }
  Status Link(const std::string& from, const std::string& path) override {
    return inner_.Link(from, path);
  }
  Status Reflink(const std::string& from, const std::string& path) override {
    return inner_.Reflink(from, path);
  }
  Result<Stat> SetMetadata(const std::string& path, const Metadata& metadata) override {
    return inner_.SetMetadata(path, metadata);
  }
  Status Rename(const std::string& from, const std::string& to) override {
    return inner_.Rename(from, to);
  }
  Status Unlink(const std::string& path) override { return inner_.Unlink(path); }
  Status RemoveFolder(const std::string& path) override { return inner_.RemoveFolder(path); }
  Status Sync(const std::string& path) override { return inner_.Sync(path); }
  Status SyncAll() override { return inner_.SyncAll(); }
  Result<std::shared_ptr<DiskFile>> OpenLocked(const std::string& path) override {
    return inner_.OpenLocked(path);
  }
  Status CheckChangeable(const std::string& path) override { return inner_.CheckChangeable(path); }
  bool AreOneFile(const std::string& path, const std::string& other) override {
    return inner_.AreOneFile(path, other);
  }

 protected:
  explicit ForwardingDisk(Disk& inner) : inner_(inner) {}

  Disk& inner() const { return inner_; }

 private:
  Disk& inner_;
};

}  // namespace tierfs
