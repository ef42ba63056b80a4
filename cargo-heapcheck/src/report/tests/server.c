void open_session(void) {
    sessions[count++] = calloc(1, sizeof(struct session));
}
void name_session(const char *name) {
	names[count] = strdup(name);
}
