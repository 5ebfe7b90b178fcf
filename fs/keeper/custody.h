// A removed file that a program has open lives only as long as its descriptor, so the keeper gets
// one too.
#pragma once

#include "fs/keeper/keeper_link.h"
#include "tiering/recovery/resumption.h"

namespace tierfs {

// Sets `custody`, and `in_custody` from what the last daemon left. Each stays with the keeper until
// the last reference to it has gone. The link must outlive them.
void ArrangeCustody(KeeperLink& link, Succession& succession);

}  // namespace tierfs
