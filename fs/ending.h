// Waits for the end of a mount.
#pragma once

#include "fs/on_flush.h"
#include "fs/runs.h"
#include "fs/session.h"
#include "fs/workers.h"

namespace tierfs {

// Threads that start later inherit the mask, so the signals arrive only at this descriptor.
Fd CatchStopSignals();
// Those that a failed write raises, and those with which a scheduler asks a whole job to save.
void IgnoreOtherSignals();

// True if the kernel ended the session, false if a signal asks for that.
bool AwaitEnd(Engine& engine, const Session& session, const Workers& workers, const Runs& runs,
              OnFlushRunner& on_flush, const Fd& signals);

}  // namespace tierfs
