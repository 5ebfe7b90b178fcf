#include "tiering/model/ledger.h"

#include "tiering/disk/layout.h"
#include "tiering/disk/stored.h"

namespace tierfs {
namespace {

constexpr FileFormat kLedgerFormat{"tierfs ledger\n", 1, ".tierfs/ledger"};

}  // namespace

Result<Ledger> ReadLedger(Disk& disk) {
  auto ledger = ReadStored<Ledger>(disk, layout::kLedger, kLedgerFormat);
  if (FailedWith(ledger, EBADMSG)) return Ledger{.was_damaged = true};
  if (!ledger) return Fail(ledger.error());
  return ledger->value_or(Ledger{});
}

Status WriteLedger(Disk& disk, const Ledger& ledger) {
  return WriteStored(disk, layout::kLedger, kLedgerFormat, ledger);
}

}  // namespace tierfs
