import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.table.catalog.Catalog;
import org.apache.flink.table.catalog.GenericInMemoryCatalog;
import org.apache.flink.table.factories.CatalogFactory;

/** An in-memory catalog that all sessions of a gateway share, as they would a Hive Metastore. */
public class SharedCatalogFactory implements CatalogFactory {
    private static final Map<String, Catalog> CATALOGS = new ConcurrentHashMap<>();

    @Override
    public String factoryIdentifier() {
        return "shared";
    }

    @Override
    public java.util.Set<ConfigOption<?>> requiredOptions() {
        return java.util.Set.of();
    }

    @Override
    public java.util.Set<ConfigOption<?>> optionalOptions() {
        return java.util.Set.of();
    }

    @Override
    public Catalog createCatalog(Context context) {
        return CATALOGS.computeIfAbsent(context.getName(), GenericInMemoryCatalog::new);
    }
}
