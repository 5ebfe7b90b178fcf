#include "tiering/tree/node_slip.h"

namespace tierfs {

void NodeSlip::Encode(const Node& node, uint64_t referred_by, std::string& out) {
  Encoder encoder(out);
  const uint64_t number = node.number == kFirstOwnNumber + node.id ? 0 : node.number;
  for (const uint64_t each : {referred_by, node.id, number, node.lookups}) encoder.Put(Short{each});
  encoder.Put(static_cast<uint16_t>(node.attr.mode));
  encoder.Put(TraitsOf(node));
  int count = 0;
  for (const Entry& entry : node.names) {
    if (count++ == 2) break;
    encoder.Put(Short{entry.folder->id ^ node.id});  // The two are mostly close.
    encoder.Put(Short{entry.name->size()});
    out += *entry.name;
  }
}

NodeSlip NodeSlip::Decode(std::string_view bytes) {
  Decoder decoder(bytes);
  NodeSlip slip;
  for (uint64_t* each : {&slip.referred_by, &slip.id, &slip.number, &slip.lookups})
    *each = decoder.Take<Short>().value;
  if (slip.number == 0) slip.number = kFirstOwnNumber + slip.id;
  slip.mode = decoder.Take<uint16_t>();
  slip.traits = decoder.Take<uint8_t>();
  while (!decoder.done()) {
    const NodeId folder = decoder.Take<Short>().value ^ slip.id;
    slip.names.push_back({folder, std::string(decoder.Bytes(decoder.Take<Short>().value))});
  }
  return slip;
}

}  // namespace tierfs
