// VERDICT: bounds
// KIND: out-of-bounds
// RULE: An access that leaves its buffer whenever it runs is a fault.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @always_outside() workgroup(%lds: memref<127xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    memref.store %v, %lds[%t] : memref<127xi32, 3>
    gpu.return
  }
}
