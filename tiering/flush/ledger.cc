#include "tiering/flush/ledger.h"

#include "tiering/base/codec.h"
#include "tiering/base/frames.h"
#include "tiering/disk/disk_util.h"
#include "tiering/disk/layout.h"

namespace tierfs {
namespace {

constexpr FileFormat kLedgerFormat{"tierfs ledger\n", 1, ".tierfs/ledger"};

}  // namespace

Result<Ledger> ReadLedger(Disk& disk) {
  const Result<std::string> bytes = ReadSmallFile(disk, layout::kLedger);
  if (IsMissing(bytes)) return Ledger{};
  if (!bytes) return Fail(bytes.error());
  TRY_VALUE(frames, ParseFrames(*bytes, kLedgerFormat));
  Decoder decoder(frames.payloads.empty() ? "" : frames.payloads.front());
  auto ledger = decoder.Take<Ledger>();
  return decoder.ok() ? std::move(ledger) : Ledger{.was_damaged = true};
}

Status WriteLedger(Disk& disk, const Ledger& ledger) {
  std::string payload;
  Encoder(payload).Put(ledger);
  std::string bytes = FileHeader(kLedgerFormat);
  AppendFrame(bytes, payload);
  TRY(ReplaceSmallFile(disk, layout::kLedger, bytes));
  return disk.Sync(layout::kOwn);
}

}  // namespace tierfs
