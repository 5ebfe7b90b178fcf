#include "cuda/reader.h"

#include <fcntl.h>
#include <sys/stat.h>
#include "tiering/base/clock.h"

#include <nlohmann/json.hpp>

#include "cuda/formats/layout.h"
#include "cuda/process.h"

namespace tierfs::direct {
namespace {

constexpr uint64_t kReadSize = 8 << 20;

}  // namespace

Result<std::unique_ptr<Reader>> Reader::Open(const std::string& path) {
  // Opening it is what checks the caller's rights. Without O_NONBLOCK, a FIFO would hang here.
  Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat stat {};
  if (!file && errno == EIO) {
    return Fail(Error{.code = EIO,
                      .explanation = "Input/output error; on a mount, `tierfs status` says why"});
  }
  if (!file || fstat(file.get(), &stat) != 0) return Fail(errno);
  if (S_ISDIR(stat.st_mode)) return Fail(EISDIR);
  if (!S_ISREG(stat.st_mode)) return Invalid("it is not a regular file");
  std::unique_ptr<Reader> reader(new Reader(std::move(file), stat));
  std::ignore = reader->Borrow(stat.st_ino);  // Whatever the obstacle, the file can still be read.
  return reader;
}

// A forked child may have a copy of the socket, so closing it would not end the loan.
Reader::~Reader() {
  if (lender_) shutdown(lender_->fd(), SHUT_RDWR);
}

Status Reader::Borrow(uint64_t inode) {
  TRY_VALUE(found, FindMountOf(file_));
  if (!found) return Refuse(kOffMount);
  TRY_VALUE(connection, Connect(found->mount));
  TRY_VALUE(loan,
            Call(connection,
                 {{"command", "borrow"}, {"path", PathToJson(found->path)}, {"inode", inode}}));
  for (const Fd& file : connection.TakeFiles()) {
    TRY_VALUE(mapped, MappedSlot::ForLoading(file));
    mapped_.push_back(std::move(mapped));
  }
  for (const Json& run : loan.at("runs")) {
    const auto [offset, length, file, position] = run.get<std::array<uint64_t, 4>>();
    if (file >= mapped_.size() || position + length > mapped_[file]->bytes().size())
      return Fail(EPROTO);
    runs_.push_back({offset, mapped_[file]->bytes().subspan(position, length)});
  }
  size_ = loan.at("size");
  lender_ = std::move(connection);
  return {};
}

std::vector<HostJob> Reader::JobsFor(uint64_t offset, std::span<char> out) const {
  static std::array<char, crc::kTileSize> zeros;  // Never written, so it takes no memory.
  std::vector<HostJob> jobs;
  auto run = std::ranges::partition_point(
      runs_, [&](const Run& earlier) { return earlier.offset + earlier.bytes.size() <= offset; });
  while (!out.empty()) {
    std::span<const char> from = zeros;
    if (run != runs_.end() && run->offset <= offset) {
      from = run->bytes.subspan(offset - run->offset);
      ++run;
    } else if (run != runs_.end()) {
      from = from.first(std::min(from.size(), run->offset - offset));
    }
    from = from.first(std::min(from.size(), out.size()));
    jobs.push_back({from, out.data()});
    offset += from.size();
    out = out.subspan(from.size());
  }
  return jobs;
}

Status Reader::ReadPlainly(uint64_t offset, std::span<char> out) const {
  const Result<size_t> count = ReadAt(file_.get(), offset, out);
  if (!count) return Fail(count.error().code);
  if (*count < out.size()) return Refuse("it was cut short while it was read");
  return {};
}

Status Reader::ReadToGpu(const Gpu& gpu, bool is_lent, uint64_t offset, std::span<char> out,
                         cu::Stream stream) const {
  const auto upload = [&](std::span<const HostJob> jobs) {
    Status enqueued;
    for (const auto& [from, to] : jobs) {
      if (enqueued)
        enqueued = TIERFS_CU(gpu, cuMemcpyHtoDAsync_v2, cu::AddressOf(to), from.data(), from.size(),
                             stream);
    }
    const Status done = TIERFS_CU(gpu, cuStreamSynchronize, stream);
    return enqueued ? done : enqueued;
  };
  if (is_lent) return upload(JobsFor(offset, out));
  std::vector<char> bounce(std::min(out.size(), kReadSize));
  for (uint64_t at = 0; at < out.size(); at += bounce.size()) {
    const std::span<char> part = std::span(bounce).first(std::min(bounce.size(), out.size() - at));
    TRY(ReadPlainly(offset + at, part));
    TRY(upload(std::array{HostJob{part, out.data() + at}}));
  }
  return {};
}

Status Reader::ReadOnce(bool is_lent, uint64_t offset, std::span<char> out,
                        cu::Stream stream) const {
  TRY_VALUE(memory, Locate(cu::FindDriver(), out, 0));
  if (memory.kind == Memory::kDevice) {
    TRY_VALUE(gpu, GetGpu(memory.device));
    return gpu->Within([&] { return ReadToGpu(*gpu, is_lent, offset, out, stream); });
  }
  if (!is_lent) return ReadPlainly(offset, out);
  Copy(JobsFor(offset, out));
  return {};
}

Status Reader::Read(uint64_t offset, std::span<char> out, cu::Stream stream) {
  if (offset > size_ || out.size() > size_ - offset)
    return Invalid("the range passes the end of the file");
  if (out.empty()) return {};
  if (out.data() == nullptr) return Invalid("the buffer's address is null");
  const auto is_lent = [&] { return is_direct() && !HasHungUp(*lender_); };
  const bool was_lent = is_lent();
  TRY(ReadOnce(was_lent, offset, out, stream));
  if (!is_direct() || is_lent()) return {};

  // The daemon's successor knows of no loan, and may have used the slots again.
  if (was_lent) TRY(ReadOnce(false, offset, out, stream));
  struct stat now {};
  if (fstat(file_.get(), &now) != 0) return Fail(errno);
  if (std::cmp_not_equal(now.st_size, size_) ||
      ToFileTime(now.st_mtim) != ToFileTime(opened_.st_mtim))
    return Refuse("the daemon was restarted, and the file was saved again while it was read");
  return {};
}

}  // namespace tierfs::direct
