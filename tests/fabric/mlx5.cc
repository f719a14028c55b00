// mlx5's direct verbs: indirect keys of one entry, and the queue pairs that program them.
#include "tests/fabric/state.h"

namespace casement::fabric {
namespace {

constexpr uint32_t kTagMask = (1U << kTagBits) - 1;
constexpr uint32_t kEntryBytes = 16;
constexpr uint32_t kInlineHeaderBytes = 4;

void unmap(IndirectKey& key) {
  if (key.region != nullptr) --key.region->bound_windows;
  key.region = nullptr;
}

// The rule that executing a mapping breaks, or null.
const char* broken_map_rule(const Qp& qp, const Work& work, const IndirectKey& key) {
  if (key.pd != qp.pd) return "indirect key of another protection domain";
  if (key.region != nullptr) return "mapped an indirect key that was not invalidated";
  const bool writable = (work.access & IBV_ACCESS_REMOTE_WRITE) != 0;
  if (writable && (work.access & IBV_ACCESS_LOCAL_WRITE) == 0) {
    return "indirect key with REMOTE_WRITE and without LOCAL_WRITE";
  }
  const ibv_sge entry{work.address, static_cast<uint32_t>(work.length), work.region_key};
  if (local_bytes(qp, entry, work.access & IBV_ACCESS_LOCAL_WRITE) == nullptr) {
    return "indirect key's entry outside its lkey's bounds, access rights or protection domain";
  }
  return nullptr;
}

// The rule that building a mapping breaks, or null.
const char* broken_build_rule(const Extension& extension, const IndirectKey& key, uint32_t access,
                              uint16_t entries) {
  constexpr unsigned kKnown =
      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
  if (!extension.building) return "work request built outside ibv_wr_start and ibv_wr_complete";
  if ((extension.wr_flags & IBV_SEND_INLINE) == 0) return "mapping without IBV_SEND_INLINE";
  if ((access & ~kKnown) != 0) return "mapping with unknown access flags";
  if (entries != 1) return "mapping of other than one entry";
  if (extension.qp->cap.max_inline_data + kInlineHeaderBytes < kEntryBytes) {
    return "mapping without inline room for its entry";
  }
  if ((key.lkey & kTagMask) != 0 && (key.flags & MLX5DV_MKEY_INIT_ATTR_FLAGS_UPDATE_TAG) == 0) {
    return "new tag for an indirect key without UPDATE_TAG";
  }
  return nullptr;
}

void start_building(ibv_qp_ex* qp) {
  const Lock lock = lock_world();
  auto& extension = as<Extension>(qp);
  if (extension.building) violate("ibv_wr_start twice");
  extension.building = true;
  extension.error = 0;
  extension.built.clear();
}

// As in the provider, the key's new value is its lkey, and errors wait for ibv_wr_complete.
void build_mapping(mlx5dv_qp_ex* qp, mlx5dv_mkey* mkey, uint32_t access, uint16_t entries,
                   ibv_sge* sge) {
  const Lock lock = lock_world();
  auto& extension = as<Extension>(qp);
  if (const char* rule = broken_build_rule(extension, as<IndirectKey>(mkey), access, entries)) {
    extension.error = refuse(EOPNOTSUPP, rule);
    return;
  }
  extension.built.push_back({.id = extension.wr_id,
                             .length = sge->length,
                             .opcode = IBV_WR_DRIVER1,
                             .flags = extension.wr_flags & ~unsigned{IBV_SEND_INLINE},
                             .key = mkey->lkey,
                             .address = sge->addr,
                             .region_key = sge->lkey,
                             .access = access});
}

int complete_building(ibv_qp_ex* qp) {
  const Lock lock = lock_world();
  auto& extension = as<Extension>(qp);
  if (!extension.building) return refuse(EINVAL, "ibv_wr_complete without ibv_wr_start");
  extension.building = false;
  return extension.error != 0 ? extension.error : post_built(*extension.qp, extension.built);
}

// The rule that creating a queue pair breaks, or null.
const char* broken_creation_rule(const ibv_context* context, const ibv_qp_init_attr_ex& common,
                                 const mlx5dv_qp_init_attr& direct) {
  if (!profile_of(context).direct_verbs) return "mlx5dv on a device that does not support it";
  if (common.comp_mask != (IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) ||
      common.pd->context != context) {
    return "mlx5dv_create_qp needs send operations, and a PD of its context";
  }
  if ((direct.comp_mask & MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS) == 0 ||
      direct.send_ops_flags != MLX5DV_QP_EX_WITH_MR_LIST) {
    return "mlx5dv_create_qp for other than MR_LIST";
  }
  if ((direct.comp_mask & MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS) == 0 ||
      direct.create_flags != MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE) {
    return "indirect keys with scatter to CQE";
  }
  return nullptr;
}

}  // namespace

IndirectKey* find_indirect_key(uint32_t key) {
  const auto found = world().keys.find(key >> kTagBits);
  return found == world().keys.end() ? nullptr : &found->second;
}

bool map_key(const Qp& qp, const Work& work) {
  IndirectKey* key = find_indirect_key(work.key);
  const char* rule =
      key == nullptr ? "mapped an indirect key that is gone" : broken_map_rule(qp, work, *key);
  if (rule != nullptr) {
    violate(rule);
    return false;
  }
  ++world().counters.key_mappings;
  key->key = work.key;
  key->region = &world().regions.at(work.region_key >> kTagBits);
  ++key->region->bound_windows;
  key->address = work.address;
  key->length = work.length;
  key->access = work.access;
  return true;
}

bool invalidate_key(const Qp& qp, IndirectKey& target, uint32_t key) {
  if (target.key != key || target.pd != qp.pd || target.region == nullptr) return false;
  unmap(target);
  return true;
}

extern "C" {

bool mlx5dv_is_supported(ibv_device* device) { return as<Device>(device).profile.direct_verbs; }

mlx5dv_mkey* mlx5dv_create_mkey(mlx5dv_mkey_init_attr* mkey_init_attr) {
  const Lock lock = lock_world();
  ibv_pd* pd = mkey_init_attr->pd;
  const uint32_t flags = mkey_init_attr->create_flags;
  const Profile& profile = profile_of(pd->context);
  if (!profile.direct_verbs) {
    return null_with(refuse(EOPNOTSUPP, "mlx5dv on a device that does not support it"));
  }
  if ((flags & MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT) == 0 || mkey_init_attr->max_entries == 0) {
    return null_with(refuse(EOPNOTSUPP, "a key is indirect, and has entries"));
  }
  if ((flags & MLX5DV_MKEY_INIT_ATTR_FLAGS_UPDATE_TAG) != 0 && !profile.key_tags) {
    return null_with(EOPNOTSUPP);
  }
  if (!profile.devx) return null_with(EINVAL);
  if (device_of(pd->context).removed) return null_with(EIO);
  if (const int error = injected_error(Call::kCreateKey)) return null_with(error);
  const uint32_t index = next_key_index();
  IndirectKey& key = world().keys[index];
  key.pd = pd;
  key.flags = flags;
  key.key = key.lkey = key.rkey = index << kTagBits;
  ++as<Pd>(pd).users;
  return &key;
}

int mlx5dv_destroy_mkey(mlx5dv_mkey* mkey) {
  const Lock lock = lock_world();
  auto& key = as<IndirectKey>(mkey);
  unmap(key);
  --as<Pd>(key.pd).users;
  world().keys.erase(key.key >> kTagBits);
  return 0;
}

ibv_qp* mlx5dv_create_qp(ibv_context* context, ibv_qp_init_attr_ex* qp_attr,
                         mlx5dv_qp_init_attr* mlx5_qp_attr) {
  const Lock lock = lock_world();
  if (const char* rule = broken_creation_rule(context, *qp_attr, *mlx5_qp_attr)) {
    return null_with(refuse(EINVAL, rule));
  }
  if (const int error = injected_error(Call::kCreateQp)) return null_with(error);
  ibv_qp_init_attr plain{.send_cq = qp_attr->send_cq,
                         .recv_cq = qp_attr->recv_cq,
                         .srq = qp_attr->srq,
                         .cap = qp_attr->cap,
                         .qp_type = qp_attr->qp_type};
  ibv_qp* made = ibv_create_qp(qp_attr->pd, &plain);
  if (made == nullptr) return nullptr;
  Qp& qp = as<Qp>(made);
  qp.state = IBV_QPS_RESET;
  qp.extension = std::make_unique<Extension>();
  qp.extension->qp = &qp;
  qp.extension->wr_start = start_building;
  qp.extension->wr_mr_list = build_mapping;
  qp.extension->wr_complete = complete_building;
  return made;
}

ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) { return as<Qp>(qp).extension.get(); }

mlx5dv_qp_ex* mlx5dv_qp_ex_from_ibv_qp_ex(ibv_qp_ex* qp) { return &as<Extension>(qp); }

}  // extern "C"
}  // namespace casement::fabric
