// VERDICT: bounds
// KIND: out-of-bounds
// RULE: Staying in bounds is an assumption where it takes an argument, but some argument must satisfy it.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @argument(%n: index, %out: memref<?xi32, 1>) workgroup(%lds: memref<127xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %t = gpu.thread_id x
    %at = arith.addi %t, %n : index
    %x = memref.load %lds[%at] : memref<127xi32, 3>
    memref.store %x, %out[%t] : memref<?xi32, 1>
    gpu.return
  }
}
