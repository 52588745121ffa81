// VERDICT: safe
// FLAGS: --assume '0 <= arg0 <= 128'
// RULE: An access that leaves its buffer for some argument is a fault.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @argument(%n: index, %out: memref<?xi32, 1>) workgroup(%lds: memref<256xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %t = gpu.thread_id x
    %index = arith.addi %t, %n : index
    %x = memref.load %lds[%index] : memref<256xi32, 3>
    memref.store %x, %out[%t] : memref<?xi32, 1>
    gpu.return
  }
}
