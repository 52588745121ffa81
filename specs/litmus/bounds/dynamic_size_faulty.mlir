// VERDICT: bounds
// KIND: out-of-bounds
// RULE: Dynamic LDS whose size is not given has every byte from 0 up, and none at a negative offset.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @dynamic_size(%n: index, %out: memref<?xi32, 1>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c0 = arith.constant 0 : index
    %c128 = arith.constant 128 : index
    %offset = arith.constant -1 : index
    %t = gpu.thread_id x
    %bytes = gpu.dynamic_shared_memory : memref<?xi8, #gpu.address_space<workgroup>>
    %lds = memref.view %bytes[%c0][%n] : memref<?xi8, #gpu.address_space<workgroup>> to memref<?xi32, #gpu.address_space<workgroup>>
    scf.for %i = %t to %n step %c128 {
      %index = arith.addi %i, %offset : index
      %x = memref.load %lds[%index] : memref<?xi32, #gpu.address_space<workgroup>>
      memref.store %x, %out[%i] : memref<?xi32, 1>
    }
    gpu.return
  }
}
