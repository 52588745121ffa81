// VERDICT: bounds
// KIND: out-of-bounds
// RULE: An access that leaves its buffer for some loaded value is a fault.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @loaded_value(%out: memref<?xi32, 1>) workgroup(%lds: memref<32xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %t = gpu.thread_id x
    %mask = arith.constant 63 : i32
    %value = memref.load %out[%t] : memref<?xi32, 1>
    %bin = arith.andi %value, %mask : i32
    %index = arith.index_cast %bin : i32 to index
    %x = memref.load %lds[%index] : memref<32xi32, 3>
    memref.store %x, %out[%t] : memref<?xi32, 1>
    gpu.return
  }
}
