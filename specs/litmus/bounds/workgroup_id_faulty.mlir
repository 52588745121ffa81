// VERDICT: bounds
// KIND: out-of-bounds
// RULE: An access that leaves its buffer for some workgroup id is a fault.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @workgroup_id(%out: memref<?xi32, 1>) workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %t = gpu.thread_id x
    %group = gpu.block_id x
    %x = memref.load %lds[%group] : memref<128xi32, 3>
    memref.store %x, %out[%t] : memref<?xi32, 1>
    gpu.return
  }
}
