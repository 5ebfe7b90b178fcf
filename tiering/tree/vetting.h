// Closed is not complete: decides which versions may displace what. All of it needs the model's
// lock, and none of it touches the disk.
#pragma once

#include "tiering/tree/node.h"

namespace tierfs {

Format PromisedFormat(const Node& node);

// Checks bytes in RAM if they or the name have changed. A spilled version keeps its last finding.
const Finding& FindingOf(Version& version, Format promised);

// The newest version that the disk lacks and that is not suspect, or null.
std::shared_ptr<Version> LastComplete(const Node& node);
// Whether the version is empty or fails a check, and was not forced through.
bool IsSuspect(const Node& node, Version& version);

// Whether the node's version has failed its checksum.
bool IsCorrupt(const Node& node);

// The files on disk that publishing this node would displace.
std::vector<Node*> Predecessors(const Node& node);
// Whether sealing it would displace a file other than itself.
bool DisplacesAnother(const Node& node);
Worth WorthOf(const Finding& finding);
// The most that the node's version would displace: its fallback, a file on disk, or another
// file in the savepoint.
Worth WorthOfPredecessors(const Node& node);
// The same for its draft, which displaces its version too.
Worth WorthBeneathDraft(const Node& node);

// The files on disk whose format must be checked before HoldReason() is final. Until then, they
// count as complete.
std::vector<Node*> NeedExamining(const Node& node);

// Why the node's bytes are held back, as a phrase; null if they are not.
const char* HoldReason(const Node& node);
// The newest version that is fit to be sealed, or null.
std::shared_ptr<Version> VersionToWrite(const Node& node);

}  // namespace tierfs
