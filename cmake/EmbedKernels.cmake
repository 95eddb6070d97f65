# A script that writes OUTPUT, a C++ file with the text of every GPU kernel file in FOLDER.
file(GLOB files ${FOLDER}/*.cl)
set(cases "")
foreach(file ${files})
  get_filename_component(name ${file} NAME_WE)
  file(READ ${file} code)
  string(APPEND cases "  if (name == \"${name}\") return R\"code(${code})code\";\n")
endforeach()
file(WRITE ${OUTPUT} "#include <string_view>

namespace oarlock::gpu {

std::string_view embedded_code(std::string_view name) {
${cases}  return {};
}

}  // namespace oarlock::gpu
")
