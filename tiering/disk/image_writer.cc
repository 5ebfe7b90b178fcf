#include "tiering/disk/image_writer.h"

#include <fcntl.h>
#include <liburing.h>

#include "tiering/base/fd.h"
#include "tiering/base/text.h"

namespace tierfs {
namespace {

constexpr uint64_t kLargeImage = kMiB;
constexpr size_t kAlignment = 4096;  // Suits disks with 512 B and with 4 KiB sectors.
constexpr unsigned kQueueDepth = 16;

class Ring {
 public:
  Ring() : ready_(io_uring_queue_init(kQueueDepth, &ring_, 0) == 0) {}
  ~Ring() {
    if (ready_) io_uring_queue_exit(&ring_);
  }
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;

  io_uring* get() { return ready_ ? &ring_ : nullptr; }

 private:
  io_uring ring_{};
  bool ready_;
};

// How much of the start of a piece O_DIRECT can take.
size_t AlignedLength(const Piece& piece) {
  const bool aligned = piece.offset % kAlignment == 0 &&
                       reinterpret_cast<uintptr_t>(piece.bytes.data()) % kAlignment == 0;
  return aligned ? piece.bytes.size() / kAlignment * kAlignment : 0;
}

Status Consume(Piece& piece, size_t count, const OnWritten& on_written) {
  piece.offset += count;
  piece.bytes.remove_prefix(count);
  return on_written(count);
}

// Reserves each run of data: the file gets few extents, a full disk shows before anything is
// written, and direct writes can run side by side, which those that extend a file cannot.
Status Reserve(int fd, const std::vector<Piece>& pieces) {
  for (size_t i = 0; i < pieces.size();) {
    const uint64_t start = pieces[i].offset;
    uint64_t end = start;
    for (; i < pieces.size() && pieces[i].offset == end; ++i) end += pieces[i].bytes.size();
    if (fallocate(fd, 0, static_cast<off_t>(start), static_cast<off_t>(end - start)) != 0) {
      if (errno == ENOSPC || errno == EDQUOT) return FailErrno("write");
      break;
    }
  }
  return {};
}

// Consumes from `pieces` what it wrote. A refusal leaves the rest to the caller.
Status WriteThroughRing(io_uring* ring, int fd, std::vector<Piece>& pieces,
                        const OnWritten& on_written) {
  int failure = 0;
  Status goes_on;
  size_t next = 0;
  for (unsigned in_flight = 0;;) {
    for (; failure == 0 && goes_on && in_flight < kQueueDepth && next < pieces.size(); ++next) {
      Piece& piece = pieces[next];
      const size_t length = AlignedLength(piece);
      if (length == 0) continue;
      io_uring_sqe* request = io_uring_get_sqe(ring);
      io_uring_prep_write(request, fd, piece.bytes.data(), length, piece.offset);
      io_uring_sqe_set_data(request, &piece);
      if (io_uring_submit(ring) == 1) {
        ++in_flight;
      } else {
        failure = EAGAIN;
      }
    }
    if (in_flight == 0) break;
    // The kernel may read the pieces until their writes complete, so every one is waited for.
    io_uring_cqe* completion = nullptr;
    if (io_uring_wait_cqe(ring, &completion) != 0) continue;
    if (completion->res >= 0) {
      Piece& piece = *static_cast<Piece*>(io_uring_cqe_get_data(completion));
      if (Status told = Consume(piece, completion->res, on_written); !told) goes_on = told;
    } else if (failure == 0) {
      failure = -completion->res;
    }
    io_uring_cqe_seen(ring, completion);
    --in_flight;
  }
  const bool refused = failure == EINVAL || failure == EOPNOTSUPP || failure == EAGAIN ||
                       failure == EPERM || failure == ECANCELED || failure == EINTR;
  if (failure != 0 && !refused) return Fail(failure, "write");
  return goes_on;
}

Status WriteDirectly(int fd, std::vector<Piece>& pieces, const OnWritten& on_written) {
  for (Piece& piece : pieces) {
    const size_t length = AlignedLength(piece);
    Status written = WriteAt(fd, piece.offset, piece.bytes.substr(0, length));
    if (FailedWith(written, EINVAL)) break;
    TRY(written);
    TRY(Consume(piece, length, on_written));
  }
  return {};
}

Status WriteLarge(int fd, std::vector<Piece>& pieces, const OnWritten& on_written) {
  TRY(Reserve(fd, pieces));
  if (fcntl(fd, F_SETFL, O_DIRECT) != 0) return {};
  Ring ring;
  TRY(ring.get() != nullptr ? WriteThroughRing(ring.get(), fd, pieces, on_written)
                            : WriteDirectly(fd, pieces, on_written));
  if (fcntl(fd, F_SETFL, 0) != 0) return FailErrno("write");
  return {};
}

}  // namespace

Status WriteImage(int fd, const Image& image, bool direct, const OnWritten& on_written) {
  std::vector<Piece> pieces = image.pieces;
  const uint64_t end = pieces.empty() ? 0 : pieces.back().offset + pieces.back().bytes.size();
  if (direct && end >= kLargeImage) TRY(WriteLarge(fd, pieces, on_written));
  for (Piece& piece : pieces) {
    TRY(WriteAt(fd, piece.offset, piece.bytes));
    TRY(Consume(piece, piece.bytes.size(), on_written));
  }
  if (end < image.size && ftruncate(fd, static_cast<off_t>(image.size)) != 0) {
    return FailErrno("write");
  }
  return {};
}

}  // namespace tierfs
