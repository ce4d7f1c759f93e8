# Pascal and Volta, for toolkits that still know them: CUDA 13 dropped both. They get PTX of their
# own, because that of the newer GPUs may use what they lack.
string(REGEX MATCHALL "sm_(60|70)" older "${known}")
if(older)
  list(REMOVE_DUPLICATES older)
  list(JOIN older "," older)
  list(APPEND architectures -Wno-deprecated-gpu-targets "-gencode=arch=compute_60,code=[${older}]")
endif()
